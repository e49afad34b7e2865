"""The Python interface, for notebooks. A frame has the columns of `data=table`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import hydra
import pandas as pd
import pyarrow as pa
from hydra.errors import HydraException

from mlrl.analysis import explain, vectors
from mlrl.commands.common import plain
from mlrl.commands.train import train_and_report
from mlrl.config import CONF
from mlrl.errors import MlrlError
from mlrl.overrides import with_quotes
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.layout import read_new_records
from mlrl.scoring.risks import At, risks
from mlrl.scoring.saved import SavedModel
from mlrl.stored import read_cohort

__all__ = ["MlrlError", "Model", "Run", "load", "train"]


class Model:
    """A trained model, which reads a frame as it read its training table.

    The keywords `data` are `accept_fields`, and the `data.` keys of a table that differ, such as `columns`.
    Notes on the data, such as what has shifted since training, are warnings of the logger "mlrl".
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved

    @property
    def task(self) -> str:
        return self._saved.card.task.in_words()

    @property
    def threshold(self) -> float:
        return self._saved.card.threshold

    def predict(self, frame: pd.DataFrame, at: At = "latest_visit", **data: Any) -> pd.DataFrame:
        """A row for every patient: `probability` and `flagged`, or else the `reason` why there is no risk."""
        if at not in ("latest_visit", "every_visit"):
            raise MlrlError(f"at={at!r} must be 'latest_visit' or 'every_visit'.")
        return risks(self._read(frame, **data), at)

    def embed(self, frame: pd.DataFrame, **data: Any) -> dict[str, pd.DataFrame]:
        """Whichever of `patients`, `visits` and `codes` the model has, each with a `vector` column."""
        batches = list(vectors.history_vectors(self._read(frame, **data)))
        tables = {name: pa.concat_tables(batch[name] for batch in batches) for name in batches[0]}
        tables["codes"] = vectors.code_vectors(self._saved)
        return {name: found.to_pandas() for name, found in tables.items() if found is not None}

    def explain(self, frame: pd.DataFrame, **data: Any) -> pd.DataFrame:
        """The effect of each code and visit on the latest risk of every patient in the frame who has one."""
        inputs = self._read(frame, **data)
        return explain.explain(inputs, explain.chosen_histories(inputs))

    def _read(self, frame: pd.DataFrame, accept_fields: Sequence[str] | str | None = None, **data: Any) -> Inputs:
        if not isinstance(frame, pd.DataFrame) or "path" in data:
            raise MlrlError("Give the records as a pandas DataFrame, such as pd.read_csv(path, dtype=str).")
        records, _ = read_new_records(self._saved.card, {**data, "name": "table"}, frame)
        inputs = Inputs.prepare(
            self._saved, records, [accept_fields] if isinstance(accept_fields, str) else accept_fields or []
        )
        _warn(inputs.records.facts.notes)
        return inputs


@dataclass(frozen=True)
class Run:
    folder: Path
    result: dict[str, Any]  # as in result.json


def train(*overrides: str, out: str | Path | None = None) -> Run:
    """`mlrl train` with the same overrides, such as train("model=lr", "data=table", "data.path=visits.csv")."""
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            values = plain(hydra.compose("train", with_quotes(overrides)))
    except HydraException as error:
        raise MlrlError(str(error)) from None
    folder = Path(values["resume"] or out or f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S_%f}").expanduser()
    result = train_and_report(values, folder, list(overrides), lambda _: None)
    if result:
        _warn(read_cohort(folder)["notes"])
    return Run(folder, result or {})


def load(path: str | Path) -> Model:
    """From a run folder, or from its model/ folder alone."""
    return Model(SavedModel.load(Path(path).expanduser()))


def _warn(notes: list[str]) -> None:
    for note in notes:
        logging.getLogger("mlrl").warning(note)
