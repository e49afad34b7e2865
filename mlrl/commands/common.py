"""What several commands do with their config."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import pandas as pd
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue

from mlrl.cohort.cohort import Cohort, build_cohort
from mlrl.cohort.score_items import SCORE_INPUTS
from mlrl.cohort.splits import CohortSettings
from mlrl.cohort.tasks import build_task
from mlrl.commands.resolving import with_code_lists, with_members
from mlrl.errors import MlrlError
from mlrl.overrides import key_of
from mlrl.sources import build_source, read_records
from mlrl.sources.records import Records
from mlrl.sources.source import Source
lazy from mlrl.commands.init_keys import with_keys_of_init
lazy from mlrl.scoring.earlier import Earlier


def plain(config: DictConfig) -> dict[str, Any]:
    """The config as dicts and lists, with every value resolved."""
    for group in ("model", "task", "data"):
        if isinstance(config.get(group), DictConfig) and "name" not in config[group]:
            raise MlrlError(
                f"The YAML file of this {group} choice needs a line `name: NAME`, with its registered name."
            )
    try:
        values = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise MlrlError(f"This command needs {error.full_key}=... See --help.") from None
    if values.get("task"):
        values["task"] = with_code_lists(values["task"])
    if values.get("init"):
        values = with_keys_of_init(values, typed_keys())
    if (values.get("model") or {}).get("name") == "ensemble":
        values["model"] = with_members(values)
    return values


def typed_keys() -> set[str]:
    """Those that the overrides of the command at hand set."""
    return {key_of(override) for override in HydraConfig.get().overrides.task}


def source_keys(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in CohortSettings.model_fields}


def load_cohort(
    config: Mapping[str, Any], read: Callable[[Source], Records] = read_records, labels: pd.DataFrame | None = None
) -> Cohort:
    """The cohort that the `data` and `task` keys describe. `labels` stand in for the file at task.path."""
    data, task_keys = config["data"], config["task"]
    if labels is not None:
        wants_labels = "path" in task_keys and not task_keys["path"]
        if not (isinstance(labels, pd.DataFrame) and wants_labels):
            raise MlrlError("labels must be a pandas DataFrame, for task=labels with no task.path.")
        task_keys = task_keys | {"path": labels}
    source, task = build_source(source_keys(data)), build_task(task_keys)
    settings = CohortSettings.parse({key: data[key] for key in CohortSettings.model_fields if key in data}, "data")
    for_score = SCORE_INPUTS[settings.clinical_score].features if settings.clinical_score else ()
    earlier = Earlier.of(config) if config.get("init") else None
    records = read(source.also_reading([*task.features(), *for_score]))
    cohort = build_cohort(records, task, source, settings, earlier.inheritance(task) if earlier else None)
    if earlier and len(cohort.samples):
        earlier.check(cohort, source.icd_map)
    return cohort


class LatestRecords:
    """Reads a source once for the consecutive jobs that ask for it. It lives no longer than their command."""

    def __init__(self) -> None:
        self._latest: tuple[Source, Records] | None = None

    def __call__(self, settings: Source) -> Records:
        settings = settings.model_copy(update={"code_level": "full"})  # as all records are, whatever a model reads
        if self._latest is None or self._latest[0] != settings:
            self._latest = None  # frees the old records before the new are read
            self._latest = (settings, read_records(settings))
        return self._latest[1]
