"""A sample is a patient at a time. It reads what was known by then."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mlrl.arrays import Array, earliest_by, next_times, time_keys, with_spare
from mlrl.cohort.target_spec import TargetSpec
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata, Records
from mlrl.sources.rows import Events, Rows
from mlrl.sources.times import days_between, known_at, whole_years

DAYS_A_YEAR = 365.25


class Exclusion(NamedTuple):
    """A rule that keeps some anchors from giving a sample or a risk."""

    counted_as: str  # after a number, among a cohort's exclusions
    reason: str  # on the row of a patient who gets no risk
    applies: Array  # a mask of the anchors


@dataclass(frozen=True)
class Anchors(Rows):
    """The moments at which a question is asked."""

    patient: Array  # a row of Patients
    time: Array  # NaT without dates
    last: Array  # the last row of Visits that had ended by then, or BLANK
    stay: Array  # the row of the stay in which it is asked, and whose events so far are read; or BLANK

    @classmethod
    def at_end_of(cls, records: Records, visits: Array) -> Self:
        """One at the end of each of these rows of Visits."""
        time = known_at(records.visits.discharged[visits])
        return cls(records.visits.patient[visits], time, visits, np.full(len(visits), BLANK))

    @classmethod
    def at_times(cls, records: Records, patient: Array, time: Array, stay: Array | int = BLANK) -> Self:
        """One for each pair of a row of Patients and a time."""
        visits = records.visits
        ended = np.flatnonzero(~np.isnat(visits.discharged))
        visit_keys = time_keys(visits.patient[ended], known_at(visits.discharged[ended]))
        # Before the first visit of all, position -1 picks the appended BLANK.
        last = with_spare(ended, BLANK)[np.searchsorted(visit_keys, time_keys(patient, time), "right") - 1]
        return cls(patient, time, np.where(visits.patient[last] == patient, last, BLANK), np.full(len(patient), stay))

    @property
    def visit(self) -> Array:
        """The visit that each is named after: its stay, or else the last that had ended."""
        return np.where(self.stay == BLANK, self.last, self.stay)

    def days_since_visit(self, records: Records) -> Array:
        """To the anchor, from the start of its stay or else from the end of the last visit; 0 without dates."""
        visits = records.visits
        since = np.where(self.stay == BLANK, visits.discharged[self.last], visits.admitted[self.stay])
        return np.fmax(days_between(since, self.time), 0)

    def age(self, records: Records) -> Array:
        """In whole years, or NaN. During a visit and at its end, it is the age at which the visit began."""
        visits, visit = records.visits, self.visit
        began = visits.admitted[visit]
        when = np.where(self.time > known_at(visits.discharged[visit]), self.time, began)
        years_since = np.fmax(days_between(began, when), 0) // DAYS_A_YEAR
        return np.fmax(whole_years(records.patients.birth[self.patient], when), visits.age[visit] + years_since)

    def time_of_next(self, events: Events) -> Array:
        """When the patient's first one of `events` after each anchor became known; NaT if there is none."""
        return next_times(self.patient, self.time, events.patient, events.time)

    def have_had(self, events: Events, records: Records) -> Array:
        """A mask of the anchors by which one of their patient's `events` was known. Without dates, the order tells."""
        if records.metadata.dated:
            return earliest_by(events.patient, events.time, len(records.patients))[self.patient] <= self.time
        first_visit = np.full(len(records.patients), len(records.visits))
        np.minimum.at(first_visit, events.patient, events.visit)
        return first_visit[self.patient] <= self.last


@dataclass(frozen=True)
class Samples(Anchors):
    """Anchors with a yes-or-no target. A subclass has another kind, and the same methods answer for it."""

    targets: Array  # [samples, outcomes] float32, NaN where an outcome is unknown; the task's own comes first
    closes: Array  # when the targets became known; NaT where that cannot be said

    @classmethod
    def labelled(cls, anchors: Anchors, label: Array, closes: Array) -> Self:
        """With one yes-or-no outcome each."""
        return cls(anchors.patient, anchors.time, anchors.last, anchors.stay, label.astype(np.float32)[:, None], closes)

    @property
    def label(self) -> Array:
        """Whether the task's own outcome happened."""
        return self.targets[:, 0] == 1

    def outcomes(self) -> dict[str, tuple[Array, Array]]:
        """Masks of the positive and the negative samples, by the words that say when. The task's own comes last."""
        return {"": (self.label, ~self.label)}

    def target_columns(self) -> dict[str, Array]:
        """What a table of these samples has beyond the label."""
        return {}

    def target_digest(self) -> str:
        """Of what their targets hold beyond the label."""
        return ""

    def known_before(self, day: np.datetime64, among: Array) -> Self:
        """With what was known before that day of those in the mask. A target that cannot be cut short is unchanged."""
        return self

    def target_spec(self) -> TargetSpec:
        """What a model predicts that is trained on these samples."""
        return TargetSpec()

    def have_the_form_of(self, spec: TargetSpec) -> bool:
        """Whether a model with that target, which was fitted on other samples, can be judged on these."""
        return spec.kind == "yes_or_no"

    def fit_in(self, spec: TargetSpec) -> bool:
        """Whether it could also learn all that they show."""
        return self.have_the_form_of(spec)

    def model_targets(self, spec: TargetSpec) -> Array | sparse.csr_matrix:
        """[samples, any] as a Batch has them."""
        return self.targets


def passes(rules: Sequence[Exclusion]) -> Array:
    """A mask of the anchors to which none of the rules applies. There must be at least one rule."""
    return ~np.logical_or.reduce([rule.applies for rule in rules])


def begin_flow(tally: Metadata, anchors: Anchors, unit: str) -> Array:
    """Starts counting from these anchors, which `unit` names in the plural. Gives a mask that keeps them all."""
    tally.flow = [(unit, len(anchors))]
    return np.ones(len(anchors), bool)


def apply_exclusions(tally: Metadata, keep: Array, exclusions: Iterable[tuple[str, Array]]) -> Array:
    """What is left of the mask `keep` of anchors. Each that goes is counted under the first reason that applies."""
    for reason, applies in exclusions:
        if (dropped := keep & applies).any():
            keep = keep & ~dropped
            tally.exclude(reason, dropped)
            tally.flow.append((reason, int(keep.sum())))
    return keep


def identify(records: Records, visit_rows: Array, **columns: Any) -> pd.DataFrame:
    """A table of visits, with their patient's id, their own and further columns."""
    ids = records.patients.id.take(records.visits.patient[visit_rows]), records.visits.id.take(visit_rows)
    return pd.DataFrame({"patient_id": ids[0].to_pandas(), "visit_id": ids[1].to_pandas(), **columns})
