"""Importing the user's plug-ins, and letting Hydra choose what they register."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from pydantic_core import to_jsonable_python

from mlrl.errors import MlrlError
from mlrl.registry import MODELS, SOURCES, TASKS, Registry

_loaded: dict[str, tuple[Path, bytes]] = {}  # by module name: each plug-in file, and what it held then


def load_plugins(plugins: str | Path | Iterable[str | Path] | None) -> None:
    """Imports each Python file or module. A file that has changed since it was last imported runs again."""
    for plugin in map(str, [plugins] if isinstance(plugins, str | Path) else plugins or []):
        if plugin.endswith(".py"):
            _import_file(Path(plugin).expanduser().resolve())
        else:
            _import_module(plugin)


def _import_module(name: str) -> None:
    missing = MlrlError(f"plugins names {name}, which is no module that Python finds. A file must end in .py.")
    if not all(part.isidentifier() for part in name.split(".")):
        raise missing
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise missing from None
        raise  # the plug-in's own import failed, and its traceback says where


def _import_file(path: Path) -> None:
    """As a module named after the file, with its folder on the import path. Spawned processes then find it too."""
    if not path.is_file():
        raise MlrlError(f"plugins names {path}, which does not exist.")
    name, content = path.stem, path.read_bytes()
    if _loaded.get(name) == (path, content):
        return
    if not name.isidentifier() and "." in name:
        raise MlrlError(f"Python cannot import {path.name}. Rename it, with no dot but that of .py.")
    taken = None if name in _loaded else importlib.util.find_spec(name)
    if taken and taken.origin and Path(taken.origin).resolve() != path:
        raise MlrlError(f"The plug-in {path.name} has the name of another module, which it would hide. Rename it.")
    if str(path.parent) not in sys.path[:1]:
        sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _loaded[name] = (path, b"")  # so that after an error it is known as ours, and runs again
    exec(compile(content, path, "exec", dont_inherit=True), vars(module))
    _loaded[name] = (path, content)


def offer_default_configs(config_dirs: Sequence[Path]) -> None:
    """Gives each plug-in's choice a config of its class's defaults, unless `config_dirs` have a YAML file for it."""
    store = ConfigStore.instance()
    for registry in (MODELS, TASKS, SOURCES):
        for name, kind in registry.from_plugins().items():
            store.repo.get(registry.group, {}).pop(f"{name}.yaml", None)
            if any((folder / registry.group / f"{name}.yaml").exists() for folder in config_dirs):
                continue
            config, parent = _defaults(_settings_of(kind)) | {"name": name}, _built_in_parent(registry, kind)
            package = None
            if registry is TASKS and "horizons" in config and isinstance(config.get("days"), int):
                config["days"] = f"${{longest:${{.horizons}},{config['days']}}}"  # as in mlrl's own files
            if registry is SOURCES:
                config = _as_source(config, kind)
            elif parent:  # a variant starts from its parent's file, learning rate and all
                own = {key: value for key, value in config.items() if value != "???"}
                config, package = (
                    {"defaults": [f"/{registry.group}/{parent}", "_self_"], registry.group: own},
                    "_global_",
                )
            store.store(name, config, group=registry.group, package=package)


def _settings_of(kind: Any) -> Any:
    """A task or a source is its own Settings."""
    return getattr(kind, "Settings", kind)


def _built_in_parent(registry: Registry, kind: Any) -> str | None:
    """The name of the choice of mlrl's whose class and keys `kind` inherits."""
    for ancestor in getattr(kind, "__mro__", ()):
        name = registry.name_of(ancestor)
        if name in registry.built_in and issubclass(_settings_of(kind), _settings_of(ancestor)):
            return name
    return None


def _defaults(settings: Any) -> dict[str, Any]:
    """Of a Settings class. What has no default is Hydra's ???."""
    return {
        key: "???" if field.is_required() else to_jsonable_python(field.get_default(call_default_factory=True))
        for key, field in getattr(settings, "model_fields", {}).items()
    }


def _as_source(config: dict[str, Any], kind: Any) -> dict[str, Any]:
    """With the keys that every source has. A model reads all that it gives, unless it says otherwise."""
    config = {key: value for key, value in config.items() if key not in kind.not_keys}
    if "features" not in kind.__annotations__:
        config["features"] = "all"
    return {"defaults": ["/source@_here_", "_self_"], **config}
