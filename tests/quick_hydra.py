"""Hydra reads and merges some twenty configs for every command, and mostly does so twice. Here it remembers them.

What is remembered is found by its content, so a test may write and change files of its own. Overrides are applied
afresh each time. The commands that tests run in other processes use Hydra as it is.
"""

import pickle
from pathlib import Path

from hydra._internal import defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.core_plugins.importlib_resources_config_source import ImportlibResourcesConfigSource
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType


def remember_configs(monkeypatch):
    for method in ("is_config", "is_group"):
        _remember(monkeypatch, ImportlibResourcesConfigSource, method, _place)
    _remember(monkeypatch, ConfigRepository, "load_config", _content)
    _remember(monkeypatch, ConfigLoaderImpl, "_compose_config_from_defaults_list", _contents)
    # Composing copies the whole store, and then copies once more whatever it takes from it.
    monkeypatch.setattr(ConfigStore, "__deepcopy__", lambda store, _: store, raising=False)
    interpolation_map = defaults_list._create_interpolation_map

    def only_if_needed(overrides, defaults, self_added):
        if any(entry.is_interpolation() for entry in defaults):
            return interpolation_map(overrides, defaults, self_added)

    monkeypatch.setattr(defaults_list, "_create_interpolation_map", only_if_needed)


def _remember(monkeypatch, owner, name, key_of):
    """Each call gets a copy of its own, which unpickling makes much faster than deepcopy does."""
    original, known = getattr(owner, name), {}

    def remembered(*arguments, **named):
        if (key := key_of(*arguments, **named)) not in known:
            known[key] = pickle.dumps(original(*arguments, **named))
        return pickle.loads(known[key])

    monkeypatch.setattr(owner, name, remembered)


def _place(source, config_path):
    return source.path, config_path


def _content(repository, config_path):
    source = repository._find_object_source(config_path, ObjectType.CONFIG)
    if source is None:
        return None
    name = source._normalize_file_name(config_path)
    match source.scheme():
        case "file":
            content = Path(source.path, name).read_bytes()
        case "structured":
            content = _Same(source.store._load(name))
        case _:
            content = None  # an installed package's files never change
    return source.provider, source.full_path(), config_path, content


def _contents(_, defaults, repo):
    return tuple((_content(repo.delegate, entry.config_path), entry.package, entry.primary) for entry in defaults)


class _Same:
    """Equal only for the very same object, which it keeps alive. Storing a config again makes a new one."""

    def __init__(self, stored):
        self.stored = stored

    def __hash__(self):
        return id(self.stored)

    def __eq__(self, other):
        return isinstance(other, _Same) and other.stored is self.stored
