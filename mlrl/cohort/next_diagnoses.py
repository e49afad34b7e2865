"""task=next_diagnoses: which categories of diagnosis a patient's next visit has."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import field_validator
from scipy import sparse

from mlrl.arrays import Array, digest, distinct_by_row, mask_of, with_spare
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
COVERED = 0.95  # an earlier model's categories serve if they hold this share of what new ones would


@dataclass(frozen=True)
class VisitCategories:
    """The categories of the diagnoses of every visit that has ended, and of those that fall in no visit."""

    names: list[str]  # in text order
    held: sparse.csr_matrix  # [visits, names] ones
    outside: pd.DataFrame  # for each `patient` and `category` in `names`, the first `time` outside a visit

    @classmethod
    def of(cls, records: Records, icd_map: IcdMap) -> Self:
        events = _diagnoses(records)
        if icd_map:
            events = mapped_to_icd9(events, icd_map, cut_codes_too=True, tally=Metadata())
        code = events.code.map(lambda code: at_level(code, "category"))
        names, of_value = np.unique(code.values.to_pylist(), return_inverse=True)
        category, inside = of_value[code.rows], events.visit != BLANK
        columns, offsets = distinct_by_row(events.visit[inside], category[inside], len(records.visits))
        held = sparse.csr_matrix(
            (np.ones(len(columns), np.float32), columns, offsets), (len(records.visits), len(names))
        )
        outside = pd.DataFrame({"patient": events.patient, "category": category, "time": events.time})[~inside]
        return cls(names.tolist(), held, outside.groupby(["patient", "category"], as_index=False).min())

    def among(self, names: list[str]) -> sparse.csr_matrix:
        """[visits, names] the same as `held` for these categories. One that this data lacks has an empty column."""
        own = pd.Index(self.names).get_indexer(names)
        found = np.flatnonzero(own >= 0)
        ones = np.ones(len(found), np.float32)
        return self.held @ sparse.csr_matrix((ones, (own[found], found)), (len(self.names), len(names)))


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

    def commonest(self, fewest_patients: int) -> list[str]:
        """The categories that so many patients or more go on to have, by falling frequency."""
        names, held = self.categories.names, self.categories.held[self.following].tocoo()
        patients = np.diff(distinct_by_row(held.col, self.patient[held.row], len(names))[1])
        by_frequency = np.argsort(-np.bincount(held.col, minlength=len(names)), kind="stable")
        return [names[category] for category in by_frequency[patients[by_frequency] >= fewest_patients]]

    def target_spec(self) -> TargetSpec:
        if not (common := self.commonest(SMALLEST_GROUP)):
            raise MlrlError(
                f"No category of diagnosis follows an earlier visit in {SMALLEST_GROUP} training patients or more, so "
                "there is nothing to learn. Use more patients."
            )
        return TargetSpec(categories=common[:MOST_CATEGORIES])

    def have_the_form_of(self, spec: TargetSpec) -> bool:
        return spec.kind == "categories"

    def fit_in(self, spec: TargetSpec) -> bool:
        own = self.commonest(SMALLEST_GROUP)[:MOST_CATEGORIES]
        theirs, ours = (self.categories.among(names)[self.following].nnz for names in (spec.categories, own))
        return self.have_the_form_of(spec) and theirs >= COVERED * ours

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

    def needs_dates(self) -> str | None:
        reason = super().needs_dates()
        return f"{reason} (task.at=discharge needs none)" if reason and self.at == "visit" else reason

    def outcome_in_words(self) -> str:
        return "each common diagnosis at the next visit that records any"

    def outcome_name(self) -> str:
        return "the next visit's diagnoses"

    def outcome(self, records: Records, anchors: Anchors) -> Outcome:
        following = _next_with_a_diagnosis(records, anchors)
        unknown = {f"{self.timing.unit} that no visit with a diagnosis follows": following == BLANK}
        return Outcome(np.zeros(len(anchors), bool), records.visits.discharged[following], unknown)

    def samples(self, records: Records, source: Source, tally: Metadata) -> DiagnosisSamples:
        samples = super().samples(records, source, tally)
        following = _next_with_a_diagnosis(records, samples)
        return DiagnosisSamples(
            **vars(samples), following=following, categories=VisitCategories.of(records, source.icd_map)
        )


def joined(names: list[str], chosen: Array, offsets: Array) -> Array:
    """For each stretch of `chosen`, its names in one text, with semicolons between them."""
    lists = pa.LargeListArray.from_arrays(offsets, pa.array(names, pa.large_string()).take(chosen))
    return pc.binary_join(lists, pa.scalar(";", pa.large_string())).to_pandas().array


def _diagnoses(records: Records) -> Events:
    """All but those of a stay that has not ended."""
    events = records.events
    return events.only(events.feature.among(["diagnoses"]) & ~with_spare(records.open_stays, False)[events.visit])


def _next_with_a_diagnosis(records: Records, anchors: Anchors) -> Array:
    """The row of the first such visit that ends after each anchor, or BLANK."""
    visit, last = _diagnoses(records).visit, anchors.last
    if records.metadata.dated:  # a visit on the day of a discharge may end at the same moment
        last = np.maximum(last, Anchors.at_times(records, anchors.patient, anchors.time).last)
    return next_among(records.visits, mask_of(visit[visit != BLANK], len(records.visits)))[last]
