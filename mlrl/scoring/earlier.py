"""The saved model that a run starts from, and the patients whom a saved model has learned from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from mlrl.cohort.cohort import Cohort
from mlrl.cohort.forecast import Forecast
from mlrl.cohort.inheritance import Inheritance, has_icd10
from mlrl.cohort.seen import UNSEEN, Seen
from mlrl.cohort.task import Task
from mlrl.config import A_FILE, INHERITED_FILE, SPLITS_FILE
from mlrl.data.histories import Histories
from mlrl.errors import MlrlError, Settings
from mlrl.files import read_table
from mlrl.models.transfer import Translated, counterparts_in
from mlrl.results import Origin
from mlrl.scoring import profile
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.saved import SavedModel
from mlrl.sources.records import Records
from mlrl.sources.settings import IcdMap, Names, UserPath
from mlrl.wording import listed

MOST_NAMED = 5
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
        return Inheritance(self.model.card.tokenizer, seen, grows, _outcome(self.model.task) == _outcome(task))

    def inherited(self, records: Records) -> pd.DataFrame:
        """The rows of INHERITED_FILE, for a run on these records."""
        return (self.seen.but_for(records) if self.patients_are_new else self.seen).table

    def has_the_outcome_of(self, cohort: Cohort) -> bool:
        """A file of labels does not say what they are. A new one for the same patients is taken to hold others."""
        relabelled = A_FILE in self.model.card.task.values() and np.mean(cohort.exposure != UNSEEN) > 0.5
        return _outcome(self.model.task) == _outcome(cohort.task) and not relabelled

    def answers(self, cohort: Cohort) -> bool:
        """Whether its predictions have the form that these samples need."""
        return cohort.samples.have_the_form_of(self.model.vocabulary.target)

    def origin(self, cohort: Cohort) -> Origin:
        return {
            "question": self.model.task.in_words(),
            "same_target": self.has_the_outcome_of(cohort) and self.model.vocabulary.target == cohort.vocabulary.target,
            "icd10_as_icd9": "icd9" in self.model.vocabulary.fields and has_icd10(cohort.records),
        }

    def check(self, cohort: Cohort, icd_map: IcdMap) -> None:
        """Refuses data that the model would misread, and adds to the cohort's notes.

        A model that is trained further can learn other spellings and fields, but keeps its scales.
        """
        card, records, notes = self.model.card, cohort.records, cohort.metadata.notes
        accepted = profile.accepted_fields(card, self.accepted)
        for token, steps in profile.unseen_units(card.profile, cohort.tokens, card.tokenizer.tokens, accepted):
            if profile.patient_count(cohort.tokens, steps) >= profile.FEWEST_PATIENTS:
                raise MlrlError(
                    f"{token} has a unit that the model of init never saw, or lacks one. Convert it to the model's "
                    "unit. To have it read as another test, name it in accept_fields."
                )
        if self.update == "finetune":
            profile.check_scales(card.profile, cohort.tokens, accepted)
            if lacking := sorted(card.profile.field_shares.keys() - {*profile.kinds_of(cohort.tokens), *accepted}):
                names = listed(lacking, MOST_NAMED)
                notes.append(f"The model of init has learned from {names}, which this data lacks.")
            return
        self._check_can_be_recalibrated(cohort)
        if not self.has_the_outcome_of(cohort):
            notes.append(f"The model of init has learned another outcome, {self.model.task.outcome_name()}.")
        icd_map = icd_map or cohort.tokenizer.icd10_mapped or None
        # A clinical score knows its codes, whichever its training patients had.
        vouched = [*self.accepted, *(["diagnoses"] if card.tokenizer.clinical_score else [])]
        inputs = Inputs.prepare(self.model, records, vouched, icd_map, lambda *_: cohort.samples)
        notes += inputs.records.metadata.notes[len(records.metadata.notes) :]

    def _check_can_be_recalibrated(self, cohort: Cohort) -> None:
        target, remedy = self.model.vocabulary.target, "Leave it out, to train the model further."
        if target.categories:
            raise MlrlError(f"update=recalibrate has no use, as task=next_diagnoses has no calibration. {remedy}")
        if not self.answers(cohort):
            question = self.model.task.in_words()
            raise MlrlError(
                f"update=recalibrate keeps the kind of question and its horizons. That of init is: {question} {remedy}"
            )
        if not cohort.samples.fit_in(target):
            raise MlrlError(f"update=recalibrate cannot add the competing deaths that only this data has. {remedy}")

    def reading(self, cohort: Cohort) -> SavedModel:
        """The model as it was, in a form that reads the cohort's tokens."""
        entries = counterparts_in(self.model.vocabulary, cohort.vocabulary)
        return SavedModel(self.model.card, Translated(self.model.module, entries))

    def within_its_range(self, histories: Histories) -> Histories:
        """No further from their last visit than the samples that it learned from."""
        days = histories.days_since_visit.clip(*self.model.card.tokenizer.days_since_visit)
        return replace(histories, days_since_visit=days)


def _outcome(task: Task) -> str:
    return task.outcome_in_words() if isinstance(task, Forecast) else task.outcome_name()


def seen_patients(run: Path | None, model: SavedModel) -> Seen:
    """Those whom the run in this folder trained or validated on, and those of any run that it started from."""
    if run is None or not (run / SPLITS_FILE).exists():
        raise MlrlError(
            f"{run or 'A model with no run folder'} does not say which patients the model was trained on. Give the "
            "whole run folder, or state that it has seen none of these with patients_are_new=true."
        )
    # An ensemble's members train on the validation patients too.
    seen = Seen.of(read_table(run / SPLITS_FILE, ["patient_id", "split"]), model.card.model["name"] == "ensemble")
    return seen | Seen(read_table(run / INHERITED_FILE, Seen.COLUMNS)) if model.card.inherits_patients else seen
