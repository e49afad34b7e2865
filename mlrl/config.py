"""Where conf/ is, how a job's end is marked, and the view of a config that may be shared and compared."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

_PACKAGE = Path(__file__).resolve().parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
RUN_FILE, RESULT_FILE, FAILURE_FILE = "run.json", "result.json", "failure.txt"
RESULT_FORMAT, FAILURE_HEADING = 2, "This mlrl job failed."
PATH_KEYS = ("data.path", "data.splits", "data.icd_map", "task.path")
HARDWARE_KEYS = ("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy")
# Repeats of one experiment differ in the first two, and the rest only say where and how it ran.
NOT_SETTINGS = ("seed", "data.fold", "hydra", "logger", "resume", "reference", "protocol", "data.path", *HARDWARE_KEYS)


def shareable_settings(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings that define an experiment, as dotted keys. Of a file it says only whether there is one."""
    settings: dict[str, Any] = {}
    for name in config:
        if (key := f"{prefix}{name}") in NOT_SETTINGS:
            continue
        value = config[name]
        if isinstance(value, Mapping):
            settings |= shareable_settings(value, f"{key}.")
        elif value is not None:
            settings[key] = "a file" if key in PATH_KEYS else value
    return settings


def data_settings(settings: Mapping[str, Any], fold: int) -> dict[str, Any]:
    """The `data.` keys among a run's `shareable_settings`, with its fold."""
    return {key: value for key, value in settings.items() if key.startswith("data.")} | {"data.fold": fold}


def input_paths(config: Mapping[str, Any]) -> list[Path]:
    values = ((config.get(group) or {}).get(name) for group, _, name in (key.partition(".") for key in PATH_KEYS))
    return [Path(str(value)).expanduser() for value in values if value]


def with_absolute_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    """So that a run can be resumed or probed from any folder."""
    changed = dict(config)
    for group, _, name in (key.partition(".") for key in PATH_KEYS):
        if path := config[group].get(name):
            changed[group] = {**changed[group], name: str(Path(str(path)).expanduser().absolute())}
    return changed


def job_name(config: Mapping[str, Any]) -> str:
    """A job's folder in a sweep. The same job gets the same name when the sweep is run again, or extended."""
    files = [str(path.resolve()) for path in input_paths(config)]
    digest = hashlib.sha256(json.dumps([shareable_settings(config), files], sort_keys=True, default=str).encode())
    return f"{config['model']['name']}-fold{config['data']['fold']}-seed{config['seed']}-{digest.hexdigest()[:8]}"


def features_named_in(columns: Mapping[str, Any]) -> Any:
    """The default of a table's data.features: diagnoses, and each feature for which data.columns lists a column."""
    further = ("procedures", "drugs", "labs", "demographics", "encounter")
    return OmegaConf.create(["diagnoses", *(feature for feature in further if columns.get(feature))])


OmegaConf.register_new_resolver("job_name", lambda *, _root_: job_name(_root_), replace=True)
OmegaConf.register_new_resolver("either", lambda first, second: str(first or second), replace=True)
OmegaConf.register_new_resolver("features_named_in", features_named_in, replace=True)
