"""Preparing new records for a saved model by the same steps as in training, and refusing what it cannot read."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mlrl.arrays import Array, offsets_of
from mlrl.cohort.cohort import as_read_by
from mlrl.cohort.forecasts import Obstacle
from mlrl.cohort.tasks import Task
from mlrl.cohort.vocabulary import UNKNOWN, VisitTokens
from mlrl.data.histories import Histories, Timelines
from mlrl.errors import MlrlError
from mlrl.scoring import profile
from mlrl.scoring.profile import DIAGNOSIS_FIELDS
from mlrl.scoring.saved import SavedModel
from mlrl.sources.records import Records

MOST_UNKNOWN, MOST_FOREIGN, NEARLY_ALWAYS = 0.5, 0.2, 0.99
FEWEST_PATIENTS = 10  # fewer may just have rare diseases, and are judged one by one


@dataclass(frozen=True)
class Inputs:
    model: SavedModel
    records: Records
    tokens: VisitTokens
    timelines: Timelines
    unknown: Array  # for each of tokens.ids, whether the model lacks it
    accepted: Collection[str]  # the fields that the user vouches for

    @classmethod
    def prepare(cls, model: SavedModel, records: Records, accepted: Collection[str] = ()) -> Self:
        """Refuses data that breaks the model's contract as a whole, and adds what has shifted to its notes."""
        card = model.card
        records = as_read_by(card.task, records)
        tokens = VisitTokens.of(records, model.vocabulary.bins)
        unknown = model.vocabulary.encode(tokens) == UNKNOWN
        _check_code_systems(model, records, tokens, unknown)
        profile.check_fields(card.profile, records, tokens, accepted)
        profile.check_scales(card.profile, records, accepted)
        records.facts.notes += profile.shifts(card.profile, records, tokens)
        timelines = Timelines.encode(records, tokens, model.vocabulary, card.max_visits)
        return cls(model, records, tokens, timelines, unknown, accepted)

    @property
    def task(self) -> Task:
        """The model's task, as it applies to these records."""
        card = self.model.card
        limit_applies = self.records.facts.dated or card.limits_undated_ages
        return card.task if limit_applies else card.task.model_copy(update={"min_age": 0})

    @cached_property
    def defects(self) -> list[Obstacle]:
        """What keeps the model from reading the history that ends at a visit. Each patient is judged alone."""
        found = self._unusable_diagnoses() if "diagnoses" in self.model.card.features else []
        for field, visits in profile.wild_values(self.model.card.profile, self.records, self.accepted).items():
            wild = np.bincount(visits, minlength=len(self.records.visits))
            reason = f"{field} is far outside its training range, as in another unit (see accept_fields)"
            found.append(Obstacle(f"samples in which {reason}", reason, self._summed_over_history(wild) > 0))
        return found

    def histories(self, last: Array) -> Histories:
        return Histories.ending_at(self.timelines, last)

    def unknown_counts(self) -> Array:
        """For the history that ends at each visit: its tokens that the model lacks, and its cells that are no code."""
        return self._summed_over_history(self._summed_over_visit(self.unknown) + self.records.visits.unread_codes)

    def _unusable_diagnoses(self) -> list[Obstacle]:
        """A visit with no diagnosis looks healthy to the model, so its risk would be a low one."""
        fields = np.array(self.tokens.fields, str)
        is_diagnosis = np.isin(fields, DIAGNOSIS_FIELDS)
        is_usable = is_diagnosis & np.isin(fields, list(self.model.vocabulary.fields))
        has_diagnosis, has_usable = (
            self._summed_over_visit(kind[self.tokens.ids]) > 0 for kind in (is_diagnosis, is_usable)
        )
        expected = self.model.card.profile.coded_share >= NEARLY_ALWAYS and "diagnoses" not in self.accepted
        masks = {
            "diagnoses are of a system that the model never saw (see data.icd_map)": has_diagnosis & ~has_usable,
            "diagnoses are no ICD codes": ~has_diagnosis & (self.records.visits.unread_codes > 0),
            "diagnoses are missing": ~has_diagnosis & expected,
        }
        return [
            Obstacle(f"samples whose last visit's {text}", f"the visit's {text}", mask) for text, mask in masks.items()
        ]

    def _summed_over_visit(self, by_token: Array) -> Array:
        return np.diff(offsets_of(by_token)[self.tokens.offsets])

    def _summed_over_history(self, by_visit: Array) -> Array:
        so_far = offsets_of(by_visit)
        after = np.arange(len(by_visit)) + 1
        return so_far[after] - so_far[after - self.timelines.reach]


def _by_field(tokens: VisitTokens, ids: Array) -> Counter[str]:
    fields: Counter[str] = Counter()
    for field, count in zip(tokens.fields, np.bincount(ids, minlength=len(tokens.names)).tolist(), strict=True):
        fields[field] += count
    return +fields


def _check_code_systems(model: SavedModel, records: Records, tokens: VisitTokens, unknown: Array) -> None:
    present, unread = _by_field(tokens, tokens.ids), _by_field(tokens, tokens.ids[unknown])
    if present["icd10"] and model.card.icd10_mapped and not records.facts.icd10_mapped:
        raise MlrlError("The model was trained with ICD-10 mapped to ICD-9. Give the same map with data.icd_map=FILE.")
    if len(records.patients) < FEWEST_PATIENTS:
        return
    diagnoses = sum(present[field] for field in DIAGNOSIS_FIELDS)
    foreign = [field for field in DIAGNOSIS_FIELDS if present[field] and field not in model.vocabulary.fields]
    if sum(present[field] for field in foreign) > MOST_FOREIGN * diagnoses:
        known = " and ".join(field for field in DIAGNOSIS_FIELDS if field in model.vocabulary.fields) or "no"
        raise MlrlError(
            f"{sum(present[field] for field in foreign) / diagnoses:.0%} of these diagnoses are {' or '.join(foreign)} "
            f"codes, and the model knows {known} codes. For an ICD-9 model, map ICD-10 with data.icd_map=FILE."
        )
    unread_diagnoses = sum(unread[field] for field in DIAGNOSIS_FIELDS)
    if unread_diagnoses > MOST_UNKNOWN * diagnoses or unread.total() > MOST_UNKNOWN * present.total():
        example = tokens.names[tokens.ids[unknown][0]].as_py()
        raise MlrlError(
            f"The model does not know most of these codes, such as {example!r}. Is it coded like the training data?"
        )
