"""Preparing new records for a saved model by the same steps as in training, and refusing what it cannot read."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from mlrl.arrays import Array, offsets_of, run_starts
from mlrl.cohort.cohort import Cohort, as_read_by
from mlrl.cohort.vocabulary import UNKNOWN, VisitTokens
from mlrl.data.histories import Histories, Timelines
from mlrl.errors import MlrlError
from mlrl.sources import source_settings
from mlrl.sources.records import DESTINATION, Records
from mlrl.sources.settings import SourceSettings
from mlrl.training.saved import ModelCard, SavedModel

At = Literal["latest_visit", "every_visit"]
DIAGNOSIS_FIELDS = ("icd9", "icd10", "condition", "code")
EVENT_FIELDS = (*DIAGNOSIS_FIELDS, "icd9proc", "icd10pcs", "procedure", "drug", "abnormal_lab")
MOST_UNKNOWN, MOST_FOREIGN, USUAL = 0.5, 0.2, 0.95
FEW_DIAGNOSES = 20


@dataclass(frozen=True)
class Inputs:
    records: Records
    tokens: VisitTokens
    timelines: Timelines
    unknown: Array  # for each of tokens.ids, whether the model lacks it

    @classmethod
    def prepare(cls, model: SavedModel, records: Records) -> Self:
        records = as_read_by(model.card.task, records)
        tokens = VisitTokens.of(records, model.vocabulary.bins)
        unknown = model.vocabulary.encode(tokens) == UNKNOWN
        _check_readable(model, tokens, unknown, records.facts.icd10_mapped)
        return cls(records, tokens, Timelines.encode(records, tokens, model.vocabulary, model.card.max_visits), unknown)

    def histories(self, at: At) -> Histories:
        visits = self.records.visits
        ended = np.flatnonzero(~np.isnat(visits.discharged) | (not self.records.facts.dated))
        if not len(ended):
            raise MlrlError("No stay in this data has a discharge, and codes are known only then.")
        latest = np.roll(run_starts(visits.patient[ended]), -1)
        return Histories.ending_at(self.timelines, ended if at == "every_visit" else ended[latest])

    def unknown_counts(self, histories: Histories) -> Array:
        so_far = offsets_of(self.unknown)[self.tokens.offsets]
        return so_far[histories.last + 1] - so_far[histories.last + 1 - histories.lengths]


def settings_for(card: ModelCard, values: Mapping[str, Any]) -> SourceSettings:
    """The user says where the data is; the model says what is read from it."""
    if values["name"] == "omop" and not values["condition_types"]:
        values = {**values, "condition_types": card.condition_types}
    return source_settings({**values, "code_level": card.code_level, "features": card.features})


def usual_fields(cohort: Cohort) -> list[str]:
    counts = _by_field(cohort.tokens, cohort.tokens.counts(cohort.training_visits))
    least = USUAL * cohort.training_visits.sum()
    return sorted(
        field for field, count in counts.items() if count >= least and field not in (*EVENT_FIELDS, DESTINATION)
    )


def _by_field(tokens: VisitTokens, counts: Array) -> Counter[str]:
    fields: Counter[str] = Counter()
    for name, count in zip(tokens.names.to_pylist(), counts.tolist(), strict=True):
        fields[name.partition(":")[0]] += count
    return +fields


def _check_readable(model: SavedModel, tokens: VisitTokens, unknown: Array, icd10_mapped: bool) -> None:
    present = _by_field(tokens, np.bincount(tokens.ids, minlength=len(tokens.names)))
    unread = _by_field(tokens, np.bincount(tokens.ids[unknown], minlength=len(tokens.names)))
    if present["icd10"] and model.card.icd10_mapped and not icd10_mapped:
        raise MlrlError("The model was trained with ICD-10 mapped to ICD-9. Give the same map with data.icd_map=FILE.")
    diagnoses = sum(present[field] for field in DIAGNOSIS_FIELDS)
    foreign = [field for field in DIAGNOSIS_FIELDS if present[field] and field not in model.vocabulary.fields]
    if sum(present[field] for field in foreign) > MOST_FOREIGN * diagnoses:
        known = " and ".join(field for field in DIAGNOSIS_FIELDS if field in model.vocabulary.fields) or "no"
        raise MlrlError(
            f"{sum(present[field] for field in foreign) / diagnoses:.0%} of these diagnoses are {' or '.join(foreign)} "
            f"codes, and the model knows {known} codes. For an ICD-9 model, map ICD-10 with data.icd_map=FILE."
        )
    if missing := [field for field in model.card.usual_fields if not present[field]]:
        raise MlrlError(
            f"The model was trained with {', '.join(missing)}, which this data lacks. Add or name those columns."
        )
    # One patient with a rare disease is no sign of the wrong data, and their unknown codes are counted.
    share = sum(unread[field] for field in DIAGNOSIS_FIELDS) / max(diagnoses, FEW_DIAGNOSES)
    if max(share, unread.total() / max(present.total(), FEW_DIAGNOSES)) > MOST_UNKNOWN:
        example = tokens.names[tokens.ids[unknown][0]].as_py()
        raise MlrlError(
            f"The model does not know most of these codes, such as {example!r}. Is it coded like the training data?"
        )
