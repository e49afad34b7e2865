"""What the API's functions share: their arguments as a config, and their manners in the caller's process."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import pandas as pd

from mlrl.cohort.cohort import Cohort
from mlrl.cohort.splits import CohortSettings
from mlrl.commands.common import load_cohort, plain
from mlrl.compose import composed
from mlrl.errors import MlrlError
from mlrl.isolation import own_random_state
from mlrl.overrides import key_of
from mlrl.sources import Data, read_records
from mlrl.sources.records import Records

Folder = str | Path
APPLY_TO_RECORDS = ("features", "code_level", "icd_map", "end", "shifted_dates", "follow_up_days", "encoding")


@dataclass(frozen=True)
class Request:
    """Overrides as on the command line, and what stands in for files."""

    overrides: tuple[str, ...]
    config_dirs: tuple[Path, ...]
    data: Data | None
    labels: pd.DataFrame | None

    @classmethod
    def of(
        cls, overrides: Sequence[str], config_dir: Folder | None, data: Data | None, labels: pd.DataFrame | None
    ) -> Self:
        """Given `data` means data=table or data=tables, and given `labels` task=labels. Of Records, all is read."""
        for override in overrides:
            if not isinstance(override, str):
                raise MlrlError(
                    f'An override is text, such as "model=lr", not {type(override).__name__}. Give a frame as data=.'
                )
        implied = {
            "data=tables" if isinstance(data, Mapping) else "data=table": data is not None,
            "data.features=all": isinstance(data, Records),
            "task=labels": labels is not None,
        }
        typed = set(map(key_of, overrides))
        if isinstance(data, Records):
            refuse_reading_keys(key.split(".")[1] for key in typed if key.startswith("data."))
        added = [
            override for override, applies in implied.items() if applies and not typed & {key_of(override), "resume"}
        ]
        return cls((*added, *overrides), (Path(config_dir).expanduser(),) if config_dir else (), data, labels)

    def compose(self, *further: str, out: Folder | None = None) -> tuple[dict[str, Any], Path]:
        """The config of `mlrl train`, and the folder that it would write in."""
        with composed("train", [*self.overrides, *further], self.config_dirs, out) as (config, folder):
            return plain(config), folder

    def load_cohort(self, config: dict[str, Any]) -> Cohort:
        return load_cohort(config, lambda source: read_records(source, self.data), self.labels)


def refuse_reading_keys(data_keys: Iterable[str]) -> None:
    """Records have been read already, so a key that says how to read would do nothing."""
    for key in sorted(data_keys):
        if key not in (*APPLY_TO_RECORDS, *CohortSettings.model_fields):
            raise MlrlError(f"data.{key} has no use with Records, which are read already. Give it to from_frames.")


@contextmanager
def as_a_guest() -> Iterator[None]:
    """Also a decorator. Libraries that are imported on the way add warning filters, so those are put back too."""
    with own_random_state(), warnings.catch_warnings():
        yield


def new_run_folder(out: Folder | None) -> Path:
    return Path(out or f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S_%f}").expanduser()


def warn_of(notes: Iterable[str]) -> None:
    for note in notes:
        logging.getLogger("mlrl").warning(note)


def say_nothing(_: str) -> None:
    pass
