"""The Python interface, for notebooks. A frame has the columns of `data=table`."""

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
from mlrl.sources import table
from mlrl.training.inputs import At, Inputs, settings_for
from mlrl.training.saved import SavedModel

__all__ = ["MlrlError", "Model", "Run", "load", "train"]


class Model:
    """A trained model. The keywords `data` are the `data.` keys of a table, such as `columns` or `icd_version`."""

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved

    @property
    def task(self) -> str:
        return self._saved.card.task.in_words()

    @property
    def threshold(self) -> float:
        return self._saved.card.threshold

    def predict(self, frame: pd.DataFrame, at: At = "latest_visit", **data: Any) -> pd.DataFrame:
        if at not in ("latest_visit", "every_visit"):
            raise MlrlError(f"at={at!r} must be 'latest_visit' or 'every_visit'.")
        return vectors.risks(self._saved, self._read(frame, data), at)

    def embed(self, frame: pd.DataFrame, **data: Any) -> dict[str, pd.DataFrame]:
        """Whichever of `patients`, `visits` and `codes` the model has, each with a `vector` column."""
        batches = list(vectors.history_vectors(self._saved, self._read(frame, data)))
        tables = {name: pa.concat_tables(batch[name] for batch in batches) for name in batches[0]}
        tables["codes"] = vectors.code_vectors(self._saved)
        return {name: found.to_pandas() for name, found in tables.items() if found is not None}

    def explain(self, frame: pd.DataFrame, **data: Any) -> pd.DataFrame:
        """The effect of each code and visit on the latest risk of every patient in the frame."""
        inputs = self._read(frame, data)
        return explain.explain(self._saved, inputs, inputs.histories("latest_visit"))

    def _read(self, frame: pd.DataFrame, data: dict[str, Any]) -> Inputs:
        settings = settings_for(self._saved.card, {**data, "name": "table"})
        assert isinstance(settings, table.Settings)
        return Inputs.prepare(self._saved, table.read(settings, frame))


@dataclass(frozen=True)
class Run:
    folder: Path
    result: dict[str, Any]  # as in result.json


def train(*overrides: str, out: str | Path | None = None) -> Run:
    """`mlrl train` with the same overrides, such as train("model=lr", "data=table", "data.path=visits.csv")."""
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            values = plain(hydra.compose("train", list(overrides)))
    except HydraException as error:
        raise MlrlError(str(error)) from None
    folder = Path(values["resume"] or out or f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S_%f}").expanduser()
    return Run(folder, train_and_report(values, folder, list(overrides), lambda _: None) or {})


def load(path: str | Path) -> Model:
    """From a run folder, or from its model/ folder alone."""
    return Model(SavedModel.load(Path(path).expanduser()))
