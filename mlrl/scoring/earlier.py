"""The saved model that a run starts from, and the patients whom a saved model has learned from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from mlrl.cohort.cohort import Cohort
from mlrl.cohort.inheritance import Inheritance, Seen
from mlrl.cohort.task import Task
from mlrl.data.histories import Histories
from mlrl.errors import MlrlError, Settings
from mlrl.files import read_table
from mlrl.models.base import Start
from mlrl.models.transfer import Translated, counterparts_in
from mlrl.scoring import profile
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.saved import SavedModel
from mlrl.sources.settings import IcdMap, Names, UserPath

SPLITS_FILE, INHERITED_FILE = "splits.parquet", "inherited.parquet"
Update = Literal["finetune", "recalibrate"]


class InitKeys(Settings):
    """The keys of `mlrl train` that concern it."""

    init: UserPath | None = None
    update: Update | None = None
    patients_are_new: bool | None = None
    accept_fields: Names | None = None

    @classmethod
    def among(cls, config: Mapping[str, Any]) -> Self:
        keys = cls.parse({key: config.get(key) for key in cls.model_fields})
        if not keys.init and (stray := [key for key, value in keys if value]):
            raise MlrlError(f"{stray[0]} has a use only with init=RUN. Add that, or leave it out.")
        return keys


@dataclass(frozen=True)
class Earlier:
    model: SavedModel
    update: Update
    seen: Seen  # as far as its folder says
    patients_are_new: bool
    accepted: Names

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self | None:
        """None for a run that starts from nothing."""
        keys = InitKeys.among(config)
        if not keys.init:
            return None
        model, are_new = SavedModel.load(keys.init), bool(keys.patients_are_new)
        seen = Seen() if are_new and not (keys.init / SPLITS_FILE).exists() else seen_patients(keys.init, model)
        return cls(model, keys.update or "finetune", seen, are_new, keys.accept_fields or [])

    def inheritance(self, task: Task) -> Inheritance:
        """For a cohort of this question."""
        seen, grows = Seen() if self.patients_are_new else self.seen, self.update == "finetune"
        return Inheritance(self.model.card.tokenizer, seen, grows, self.start(task).same_outcome)

    def start(self, task: Task) -> Start:
        return Start(self.model.module, self.model.task.outcome_name() == task.outcome_name())

    def answers(self, cohort: Cohort) -> bool:
        """Whether its predictions have the form that these samples need."""
        ours, theirs = cohort.samples.target_spec(), self.model.vocabulary.target
        return (ours.kind, ours.horizons) == (theirs.kind, theirs.horizons)

    def check(self, cohort: Cohort, icd_map: IcdMap) -> None:
        """Refuses data that the model would misread.

        A model that is trained further can learn other spellings and fields, but keeps its scales.
        """
        card, records, notes = self.model.card, cohort.records, cohort.metadata.notes
        if self.update == "finetune":
            profile.check_scales(card.profile, cohort.tokens, profile.accepted_fields(card, self.accepted))
            return
        if card.tokenizer.target.categories:
            raise MlrlError("A model of task=next_diagnoses has no calibration. Leave out update=recalibrate.")
        if not self.answers(cohort):
            raise MlrlError(
                f"update=recalibrate keeps the kind of question and its horizons, and that of init is: "
                f"{self.model.task.in_words()} Leave it out, to train the model further."
            )
        if len(cohort.samples.target_spec().baseline) > len(card.tokenizer.target.baseline):
            raise MlrlError(
                "Deaths compete with the outcome in this data, and the model of init has met none. Leave out "
                "update=recalibrate, so that it can learn them."
            )
        icd_map = icd_map or cohort.tokenizer.icd10_mapped or None
        inputs = Inputs.prepare(self.model, records, self.accepted, icd_map, lambda *_: cohort.samples)
        notes += inputs.records.metadata.notes[len(records.metadata.notes) :]

    def reading(self, cohort: Cohort, histories: Histories) -> tuple[SavedModel, Histories]:
        """The model as it was, in a form that scores these histories of the cohort."""
        module = Translated(self.model.module, counterparts_in(self.model.vocabulary, cohort.vocabulary))
        days = histories.days_since_visit.clip(*self.model.card.tokenizer.days_since_visit)
        return SavedModel(self.model.card, module), replace(histories, days_since_visit=days)


def seen_patients(run: Path | None, model: SavedModel) -> Seen:
    """Those whom the run in this folder trained or validated on, and those of any run that it started from."""
    if run is None or not (run / SPLITS_FILE).exists():
        raise MlrlError(
            f"{run or 'A model with no run folder'} does not say which patients the model was trained on. Give the "
            "whole run folder, or state that it has seen none of these with patients_are_new=true."
        )
    seen = _seen_in(run / SPLITS_FILE)
    if model.card.model["name"] == "ensemble":  # whose members train on the validation patients too
        seen = Seen(seen.trained | seen.validated)
    return seen | _seen_in(run / INHERITED_FILE) if model.card.inherits_patients else seen


def seen_table(seen: Seen) -> pd.DataFrame:
    """The rows of INHERITED_FILE."""
    splits = ["train"] * len(seen.trained) + ["val"] * len(seen.validated)
    return pd.DataFrame({"patient_id": [*sorted(seen.trained), *sorted(seen.validated)], "split": splits}, dtype="str")


def _seen_in(path: Path) -> Seen:
    table = read_table(path, ["patient_id", "split"])
    return Seen(*(frozenset(table["patient_id"][table["split"] == split].tolist()) for split in ("train", "val")))
