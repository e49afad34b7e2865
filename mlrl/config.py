"""Where conf/ is, how a job's end is marked, and the view of a config that may be shared and compared."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf
from pydantic_core import to_jsonable_python

_PACKAGE = Path(__file__).resolve().parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
RUN_FILE, RESULT_FILE, FAILURE_FILE = "run.json", "result.json", "failure.txt"
SPLITS_FILE, PREDICTIONS_FILE = "splits.parquet", "predictions.parquet"
INHERITED_FILE, BEFORE_FILE = "inherited.parquet", "predictions_before.parquet"  # of a run with init
RESULT_FORMAT, FAILURE_HEADING = 2, "This mlrl job failed."
SMALLEST_GROUP = 11  # no shareable file describes fewer patients
A_FILE = "a file"  # what a shareable file says in place of a path
PATH_NAMES = re.compile(r"(^|_)(path|dir|file|folder)$|^(splits|layout|icd_map|dirpath|filename)$")
HARDWARE_KEYS = ("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy")
NOT_THE_JOBS = ("resume", "reference", "protocol", "plugins")  # their work is done once the config is composed
# Repeats of one experiment differ in the first two, and the rest only say where and how it ran.
NOT_SETTINGS = ("seed", "data.fold", "hydra", "logger", "data.path", "init", *NOT_THE_JOBS, *HARDWARE_KEYS)
# Those of train that an experiment may set, and that other commands pass over.
TRAINING_KEYS = ("optimizer", "trainer", "callbacks", "threshold", "calibrate", "protocol")
# Of the `data` keys: those that shaped a trained model, and those that choose whom to test.
FIXED_BY_TRAINING = (
    "detail", "clinical_score", "code_level", "features", "max_visits", "max_vocabulary", "require_visit_id", "fold",
    "split_seed",
)  # fmt: skip
SPLIT_KEYS = ("splits", "test_after")
# The lists of further inputs under a table's data.columns.
FEATURE_LISTS = ("procedures", "drugs", "labs", "measurements", "demographics", "encounter")


def is_path_key(key: str) -> bool:
    """Whether a key, dotted or not, holds a path. Its name tells, so that this is true of plug-ins' keys too."""
    return bool(PATH_NAMES.search(key.rpartition(".")[2]))


def shareable_settings(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings that define an experiment, as dotted keys. Of a file it says only whether there is one."""
    settings: dict[str, Any] = {}
    for name in config:
        key = f"{prefix}{name}"
        if key in NOT_SETTINGS:
            continue
        value = config[name]
        if isinstance(value, Mapping):
            settings |= shareable_settings(value, f"{key}.")
        elif value is not None:
            settings[key] = _stand_in(key, value) if _is_file(key, value) else value
    return settings


def without_files(settings: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A Settings object as JSON values. Of a file, or a frame in its place, they say only that there was one."""
    return {key: _without_file(key, value) for key, value in settings}


def _without_file(key: str, value: Any) -> Any:
    if _is_file(key, value):
        return A_FILE
    plain = to_jsonable_python(value)
    return without_files(plain.items()) if isinstance(plain, dict) else plain


def _is_file(key: str, value: Any) -> bool:
    if value is None or isinstance(value, bool):
        return False
    return is_path_key(key) or isinstance(value, Path) or (isinstance(value, str) and value.startswith(("/", "~/")))


def _stand_in(key: str, path: Any) -> str:
    """What is said of a file. The fingerprints tell two inputs apart, and a digest of its name any other two files."""
    group = key.partition(".")[0]
    is_input = group in ("data", "task") and is_path_key(key)
    if is_input or group == "callbacks":  # whose files are outputs, which move with the run
        return A_FILE
    return f"{A_FILE} {hashlib.sha256(str(path).encode()).hexdigest()[:6]}"


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as dicts within dicts."""
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, name = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree


def data_settings(settings: Mapping[str, Any], fold: int | str) -> dict[str, Any]:
    """The `data.` keys among a run's `shareable_settings`, with its fold."""
    return {key: value for key, value in settings.items() if key.startswith("data.")} | {"data.fold": fold}


def _input_keys(config: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The group and the name of each key that points at an input file. Their order is part of a job's name."""
    keys = [(group, name) for group in ("data", "task") for name in config.get(group) or {} if is_path_key(name)]
    keys.sort(key=lambda key: (key[0], key[1] != "path", key[1] != "splits"))
    return [
        (group, name) for group, name in keys if config[group][name] and isinstance(config[group][name], str | Path)
    ]


def input_paths(config: Mapping[str, Any]) -> list[Path]:
    """Its files, and last any run that it starts from."""
    paths = [*(config[group][name] for group, name in _input_keys(config)), *filter(None, [config.get("init")])]
    return [Path(str(path)).expanduser() for path in paths]


def with_absolute_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    """So that a run can be resumed or probed from any folder."""
    changed, paths = dict(config), input_paths(config)
    if config.get("init"):
        changed["init"] = str(paths.pop().absolute())
    for (group, name), path in zip(_input_keys(config), paths, strict=True):
        changed[group] = {**changed[group], name: str(path.absolute())}
    return changed


def job_name(config: DictConfig) -> str:
    """A job's folder in a sweep. The same job gets the same name when the sweep is run again, or extended."""
    values: dict[Any, Any] = {key: config[key] for key in config if key != "hydra"}
    if values.get("callbacks"):  # which may refer to the very folder that is being named
        values["callbacks"] = OmegaConf.to_container(config["callbacks"], resolve=False)
    files = [str(path.resolve()) for path in input_paths(values)]
    digest = hashlib.sha256(json.dumps([shareable_settings(values), files], sort_keys=True, default=str).encode())
    return f"{config['model']['name']}-fold{config['data']['fold']}-seed{config['seed']}-{digest.hexdigest()[:8]}"


def features_named_in(columns: Mapping[str, Any]) -> Any:
    """The default of a table's data.features: diagnoses, and each feature for which data.columns lists a column."""
    named = {"encounter" if role == "inputs_at_admission" else role for role in columns if columns[role]}
    return OmegaConf.create(["diagnoses", *(feature for feature in FEATURE_LISTS if feature in named)])


def longest(horizons: Any, usual: int) -> int:
    """The default of task.days. Horizons that are no days are left for the task to refuse."""
    given = horizons if isinstance(horizons, ListConfig) else [horizons]
    return max((days for days in given if type(days) is int and days > 0), default=usual)


OmegaConf.register_new_resolver("job_name", lambda *, _root_: job_name(_root_), replace=True)
OmegaConf.register_new_resolver("either", lambda first, second: str(first or second), replace=True)
OmegaConf.register_new_resolver("longest", longest, replace=True)
OmegaConf.register_new_resolver("code_level_for", lambda detail: "full" if detail else "category", replace=True)
OmegaConf.register_new_resolver("features_named_in", features_named_in, replace=True)
