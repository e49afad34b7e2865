"""Using a trained model on frames."""

import copy
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from mlrl.analysis import explain, reasons, vectors
from mlrl.api.request import Data, Folder, as_a_guest, new_run_folder, refuse_reading_keys, say_nothing, warn_of
from mlrl.api.runs import Run
from mlrl.commands.evaluate import Validation, check_output_folder, validate
from mlrl.config import SPLIT_KEYS
from mlrl.data.histories import Histories
from mlrl.errors import MlrlError
from mlrl.models import base
from mlrl.plugins import load_plugins
from mlrl.scoring.earlier import seen_patients
from mlrl.scoring.inputs import Asked, Inputs
from mlrl.scoring.layout import read_new_records
from mlrl.scoring.moments import parse_at, scorable
from mlrl.scoring.risks import risks
from mlrl.scoring.saved import CARD, WEIGHTS, SavedModel
from mlrl.sources.records import Records
from mlrl.sources.source import Source
from mlrl.stored import read_cohort


class Model:
    """A trained model, which reads a frame as it read its training table. It takes a dict of frames, or Records, too.

    The keywords `data` are `accept_fields`, and the `data.` keys of a table that differ, such as `columns`.
    Notes on the data, such as what has shifted since training, are warnings of the logger "mlrl".
    """

    def __init__(self, saved: SavedModel, folder: Path | None = None) -> None:
        self._saved = saved
        self._folder = folder

    def __repr__(self) -> str:
        name, features = self._saved.card.model["name"], ", ".join(self._saved.card.tokenizer.features)
        threshold = "" if self._saved.vocabulary.target.categories else f", with a threshold of {self.threshold:.3f}"
        return f"{name}, reading {features}{threshold}.\n{self.task}"

    @property
    def task(self) -> str:
        return self._saved.task.in_words()

    @property
    def threshold(self) -> float:
        return self._saved.card.threshold

    @cached_property
    def module(self) -> base.Model:
        """A copy of the LightningModule, in evaluation mode. Training it leaves this model as it is."""
        return copy.deepcopy(self._saved.module).requires_grad_(True)

    def predict(self, frame: Data, at: str | date = "latest_visit", **data: Any) -> pd.DataFrame:
        """A row for every patient: `probability` and `flagged`, or else the `reason` why there is no risk.

        A patient has a row for each horizon, or for each of the likeliest next diagnoses.
        """
        when = parse_at(at)
        return risks(self._read(frame, partial(scorable, at=when), data)[0], when, warn_of)

    def embed(self, frame: Data, **data: Any) -> dict[str, pd.DataFrame]:
        """Whichever of `patients`, `visits` and `codes` the model has, each with a `vector` column."""
        batches = list(vectors.history_vectors(self._read(frame, vectors.embedded, data)[0]))
        tables = {name: pa.concat_tables(batch[name] for batch in batches) for name in batches[0]}
        tables["codes"] = vectors.code_vectors(self._saved)
        return {name: found.to_pandas() for name, found in tables.items() if found is not None}

    def explain(self, frame: Data, at: str | date = "latest_visit", **data: Any) -> pd.DataFrame:
        """The effect of each code and visit on the risk of every patient who has one, at the latest visit or a date."""
        return explain.explain(*self._to_explain(frame, at, data))

    def reasons(self, frame: Data, at: str | date = "latest_visit", **data: Any) -> pd.DataFrame:
        """The effect of each condition, drug, test and field over a patient's whole history, in words."""
        return reasons.reasons(*self._to_explain(frame, at, data))

    @as_a_guest()
    def evaluate(
        self,
        frame: Data,
        labels: pd.DataFrame | Folder | None = None,
        out: Folder | None = None,
        patients_are_new: bool = False,
        **data: Any,
    ) -> Run:
        """`mlrl evaluate`, which writes its result and report in `out`. A model of task=labels needs `labels`."""
        folder = new_run_folder(out)
        check_output_folder(folder, [])
        seen = None if patients_are_new else seen_patients(self._folder, self._saved)
        split_keys = {key: data.pop(key, None) for key in SPLIT_KEYS}
        inputs, source = self._read(frame, scorable, data, with_outcome=True)
        validation = Validation(inputs, source, {} if labels is None else {"path": labels}, split_keys, seen)
        result = validate(validation, folder, say_nothing)
        warn_of(read_cohort(folder)["notes"][len(inputs.records.metadata.notes) :])
        return Run(folder, result)

    def save(self, folder: Folder) -> None:
        """Writes what a run's model/ folder holds, for `load` and for the commands' run=."""
        path = Path(folder).expanduser()
        if self._saved.card.model["name"] is None:
            raise MlrlError("This model could not be loaded again. Register its class with @api.register_model first.")
        if any((path / name).exists() for name in (CARD, WEIGHTS, "model")):
            raise MlrlError(f"{path} already holds a model. Choose another folder.")
        self._saved.save(path)

    def _to_explain(self, frame: Data, at: str | date, data: dict[str, Any]) -> tuple[Inputs, Histories]:
        when = parse_at(at)
        inputs, _ = self._read(frame, partial(scorable, at=when), data)
        return inputs, inputs.histories(explain.chosen_anchors(inputs, at=when))

    def _read(
        self, frame: Data, asked: Asked, data: dict[str, Any], with_outcome: bool = False
    ) -> tuple[Inputs, Source]:
        accept_fields = data.pop("accept_fields", None)
        if not isinstance(frame, pd.DataFrame | Mapping | Records) or "path" in data:
            raise MlrlError(
                "Give the records as a pandas DataFrame, such as pd.read_csv(path, dtype=str), or as a dict of them."
            )
        if isinstance(frame, Records):
            refuse_reading_keys(data)
        name = "tables" if isinstance(frame, Mapping) else "table"
        records, source = read_new_records(self._saved, {**data, "name": name}, frame, with_outcome)
        accepted = [accept_fields] if isinstance(accept_fields, str) else accept_fields or []
        inputs = Inputs.prepare(self._saved, records, accepted, source.icd_map, asked)
        warn_of(inputs.records.metadata.notes)
        return inputs, source


@as_a_guest()
def load(path: Folder | Run, plugins: Folder | Iterable[Folder] = ()) -> Model:
    """From a run, its folder, or its model/ folder alone. `plugins` are files or modules to import first."""
    load_plugins(plugins)
    folder = path.folder if isinstance(path, Run) else Path(path).expanduser()
    return Model(SavedModel.load(folder), folder)
