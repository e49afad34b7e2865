"""What several commands do with their config."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue

from mlrl.cohort.cohort import Cohort, build_cohort
from mlrl.cohort.splits import CohortSettings
from mlrl.cohort.tasks import Task
from mlrl.errors import MlrlError
from mlrl.sources import read_records, source_settings
from mlrl.sources.records import Records
from mlrl.sources.settings import SourceSettings


def plain(config: DictConfig) -> dict[str, Any]:
    try:
        return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise MlrlError(f"This command needs {error.full_key}=... See --help.") from None


def source_keys(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in CohortSettings.model_fields}


def load_cohort(config: Mapping[str, Any], read: Callable[[SourceSettings], Records] = read_records) -> Cohort:
    data = config["data"]
    source, task = source_settings(source_keys(data)), Task.from_config(config["task"])
    settings = CohortSettings.parse({key: data[key] for key in CohortSettings.model_fields}, "data")
    return build_cohort(read(source), task, source, settings)


class LatestRecords:
    """Reads a source once for the consecutive jobs that ask for it. It lives no longer than their command."""

    def __init__(self) -> None:
        self._latest: tuple[SourceSettings, Records] | None = None

    def __call__(self, settings: SourceSettings) -> Records:
        if self._latest is None or self._latest[0] != settings:
            self._latest = None  # frees the old records before the new are read
            self._latest = (settings, read_records(settings))
        return self._latest[1]
