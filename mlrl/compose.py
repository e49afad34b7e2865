"""Composing a command's config outside Hydra's own entry point, for the API and for --help."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import hydra
from hydra import version
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from omegaconf import DictConfig

from mlrl.config import CONF
from mlrl.errors import MlrlError
from mlrl.overrides import explained, key_of, with_quotes
from mlrl.plugins import load_plugins, offer_default_configs


def prepare_plugins(overrides: Sequence[str], config_dirs: Sequence[Path]) -> None:
    """Imports what `plugins=` names. That comes before composing, since `model=` may choose from it."""
    typed = [override for override in overrides if key_of(override) == "plugins"]
    for override in OverridesParser.create().parse_overrides(typed):
        if override.is_sweep_override():
            raise MlrlError("A sweep cannot run over plugins. Name them all, as in plugins=[a.py,b.py].")
        load_plugins(override.value())  # type: ignore[arg-type]
    offer_default_configs(config_dirs)


def compose(command: str, overrides: Sequence[str], config_dirs: Sequence[Path] = ()) -> DictConfig:
    """The config of `mlrl COMMAND` with these overrides. `config_dirs` hold further YAML, as --config-dir does."""
    with own_hydra(command, config_dirs):
        quoted = with_quotes(overrides)
        prepare_plugins(quoted, config_dirs)
        config = hydra.compose(command, quoted)
    load_plugins(config.get("plugins"))  # an experiment's file may name more
    return config


@contextmanager
def own_hydra(command: str, config_dirs: Sequence[Path]) -> Iterator[None]:
    """Hydra on mlrl's configs, with its errors in plain words. A Hydra that the caller has initialised is put back."""
    callers, callers_version = GlobalHydra.instance().hydra, version.getbase()
    callers_job = JobRuntime().conf.copy()
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            loader = GlobalHydra.instance().config_loader()
            for folder in config_dirs:
                if not folder.is_dir():
                    raise MlrlError(f"The config folder {folder} does not exist.")
                before = SearchPathQuery(provider="schema")
                loader.get_search_path().prepend("command-line", f"file://{folder.absolute()}", before)
            loader.repository.initialize_sources(loader.get_search_path())  # type: ignore[attr-defined]
            yield
    except HydraException as error:
        raise MlrlError(explained(error, command)) from None
    finally:
        GlobalHydra.instance().hydra = callers
        version.VersionBase.instance().version_base = callers_version
        JobRuntime().conf = callers_job
