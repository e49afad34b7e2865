"""task=next_diagnoses: which categories of diagnosis a patient's next visit has."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import field_validator
from scipy import sparse

from mlrl.arrays import Array, digest, distinct_by_row, mask_of
from mlrl.cohort.code_levels import at_level, mapped_to_icd9
from mlrl.cohort.forecast import At, Forecast, Outcome
from mlrl.cohort.samples import Anchors, Samples
from mlrl.cohort.stays import next_among
from mlrl.cohort.target_spec import TargetSpec
from mlrl.config import SMALLEST_GROUP
from mlrl.errors import MlrlError
from mlrl.registry import TASKS
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata, Records
from mlrl.sources.rows import Events
from mlrl.sources.settings import Feature, IcdMap
from mlrl.sources.source import Source

MOST_CATEGORIES = 1_000


@dataclass(frozen=True)
class VisitCategories:
    """The categories of the diagnoses of every visit that has ended."""

    names: list[str]  # in text order
    held: sparse.csr_matrix  # [visits, names] ones

    @classmethod
    def of(cls, records: Records, icd_map: IcdMap) -> Self:
        events = _diagnoses(records)
        if icd_map:
            events = mapped_to_icd9(events, icd_map, cut_codes_too=True, tally=Metadata())
        code = events.code.map(lambda code: at_level(code, "category"))
        names, of_value = np.unique(code.values.to_pylist(), return_inverse=True)
        columns, offsets = distinct_by_row(events.visit, of_value[code.rows], len(records.visits))
        ones = np.ones(len(columns), np.float32)
        return cls(names.tolist(), sparse.csr_matrix((ones, columns, offsets), (len(records.visits), len(names))))

    def among(self, names: list[str]) -> sparse.csr_matrix:
        """[visits, names] the same for these categories. One that this data lacks has an empty column."""
        own = pd.Index(self.names).get_indexer(names)
        found = np.flatnonzero(own >= 0)
        chosen = sparse.csr_matrix(
            (np.ones(len(found), np.float32), (own[found], found)), (len(self.names), len(names))
        )
        return self.held @ chosen


@dataclass(frozen=True)
class DiagnosisSamples(Samples):
    """They have no label. Their targets are the categories of a later visit."""

    following: Array  # that visit's row
    categories: VisitCategories

    def outcomes(self) -> dict[str, tuple[Array, Array]]:
        """Each sample has some category, and lacks others."""
        return {"": (np.ones(len(self), bool), np.ones(len(self), bool))}

    def target_columns(self) -> dict[str, Array]:
        held = self.categories.held[self.following]
        return {"diagnoses": joined(self.categories.names, held.indices, held.indptr)}

    def target_digest(self) -> str:
        held = self.categories.held[self.following]
        return digest(*self.categories.names, held.indices.astype(np.int64), held.indptr.astype(np.int64))[:8]

    def target_spec(self) -> TargetSpec:
        """The categories that 11 patients or more go on to have."""
        names, held = self.categories.names, self.categories.held[self.following].tocoo()
        patients = np.diff(distinct_by_row(held.col, self.patient[held.row], len(names))[1])
        by_frequency = np.argsort(-np.bincount(held.col, minlength=len(names)), kind="stable")
        common = by_frequency[patients[by_frequency] >= SMALLEST_GROUP][:MOST_CATEGORIES]
        if not len(common):
            raise MlrlError(
                f"No category of diagnosis follows an earlier visit in {SMALLEST_GROUP} training patients or more, so "
                "there is nothing to learn. Use more patients."
            )
        return TargetSpec(categories=[names[category] for category in common])

    def model_targets(self, spec: TargetSpec) -> sparse.csr_matrix:
        return self.categories.among(spec.categories)[self.following]


@TASKS.register("next_diagnoses")
class NextDiagnoses(Forecast):
    at: At = "visit"

    reads: ClassVar[tuple[Feature, ...]] = ("diagnoses",)
    is_public: ClassVar[bool] = True

    @field_validator("at")
    @classmethod
    def _between_visits(cls, at: At) -> At:
        if at == "admission":
            raise ValueError("it is asked between visits. Use visit, discharge, year_end or a date")
        return at

    def outcome_in_words(self) -> str:
        return "each common category of diagnosis at the next visit that has one"

    def outcome_name(self) -> str:
        return "the next visit's diagnoses"

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        following = _next_with_a_diagnosis(records)[anchors.last]
        unknown = {f"{self.timing.unit} that no visit with a diagnosis follows": following == BLANK}
        return Outcome(np.zeros(len(anchors), bool), records.visits.discharged[following], unknown)

    def samples(self, records: Records, source: Source, tally: Metadata) -> DiagnosisSamples:
        samples = super().samples(records, source, tally)
        following = _next_with_a_diagnosis(records)[samples.last]
        return DiagnosisSamples(
            **vars(samples), following=following, categories=VisitCategories.of(records, source.icd_map)
        )


def joined(names: list[str], chosen: Array, offsets: Array) -> Array:
    """For each stretch of `chosen`, its names in one text, with semicolons between them."""
    lists = pa.LargeListArray.from_arrays(offsets, pa.array(names, pa.large_string()).take(chosen))
    return pc.binary_join(lists, pa.scalar(";", pa.large_string())).to_pandas().array


def _diagnoses(records: Records) -> Events:
    events = records.events
    of_ended_visits = (events.visit != BLANK) & ~records.open_stays[events.visit]
    return events.only(events.feature.among(["diagnoses"]) & of_ended_visits)


def _next_with_a_diagnosis(records: Records) -> Array:
    """For each visit, as `next_among`."""
    return next_among(records.visits, mask_of(_diagnoses(records).visit, len(records.visits)))
