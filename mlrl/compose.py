"""Composing a command's config outside Hydra's own entry point, for the API and for --help."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import hydra
from hydra import version
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mlrl.config import CONF
from mlrl.errors import MlrlError
from mlrl.overrides import explained, for_hydra, key_of
from mlrl.plugins import load_plugins, offer_default_configs


def prepare_plugins(overrides: Sequence[str], config_dirs: Sequence[Path]) -> None:
    """Imports what `plugins=` names. That comes before composing, since `model=` may choose from it."""
    typed = [override for override in overrides if key_of(override) == "plugins"]
    for override in OverridesParser.create().parse_overrides(typed):
        if override.is_sweep_override():
            raise MlrlError("A sweep cannot run over plugins. Name them all, as in plugins=[a.py,b.py].")
        load_plugins(override.value())  # type: ignore[arg-type]
    offer_default_configs(config_dirs)


@contextmanager
def composed(
    command: str, overrides: Sequence[str], config_dirs: Sequence[Path] = (), out: str | Path | None = None
) -> Iterator[tuple[DictConfig, Path]]:
    """The config of `mlrl COMMAND` with these overrides, to be read within the block, and the run's folder.

    config_dirs: further YAML files, as for --config-dir.
    out: the folder, in place of hydra.run.dir.
    """
    with own_hydra(command, config_dirs):
        quoted = for_hydra(overrides)
        prepare_plugins(quoted, config_dirs)
        config = hydra.compose(command, quoted, return_hydra_config=True)
        load_plugins(config.plugins)  # an experiment's file may name those of its callbacks
        folder = Path(config.get("resume") or out or config.hydra.run.dir).expanduser()
        config.hydra.runtime.output_dir = str(folder.absolute()).replace("${", "\\${")
        HydraConfig.instance().set_config(config)  # for ${hydra:...} in the user's files
        yield OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]), folder


@contextmanager
def own_hydra(command: str, config_dirs: Sequence[Path]) -> Iterator[None]:
    """Hydra on mlrl's configs, with its errors in plain words. A Hydra that the caller has initialised is put back."""
    callers, callers_version = GlobalHydra.instance().hydra, version.getbase()
    callers_job, callers_config = JobRuntime().conf.copy(), HydraConfig.instance().cfg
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
    except (HydraException, OmegaConfBaseException) as error:
        raise MlrlError(explained(error, command)) from None
    finally:
        GlobalHydra.instance().hydra = callers
        version.VersionBase.instance().version_base = callers_version
        JobRuntime().conf, HydraConfig.instance().cfg = callers_job, callers_config
