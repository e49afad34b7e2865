"""A sample is a patient at a time. It reads the visits that had ended by then."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mlrl.arrays import Array, time_keys
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata, Records
from mlrl.sources.rows import Events, Rows
from mlrl.sources.times import NO_TIME, days_between, known_at


@dataclass(frozen=True)
class Anchors(Rows):
    """The moments at which a question is asked."""

    patient: Array  # a row of Patients
    time: Array  # NaT without dates
    last: Array  # the last row of Visits that had ended by then, or BLANK

    @classmethod
    def at_end_of(cls, records: Records, visits: Array) -> Self:
        """One at the end of each of these rows of Visits."""
        return cls(records.visits.patient[visits], known_at(records.visits.discharged[visits]), visits)

    @classmethod
    def at_times(cls, records: Records, patient: Array, time: Array) -> Self:
        """One for each pair of a row of Patients and a time."""
        visits = records.visits
        ended = np.flatnonzero(~np.isnat(visits.discharged))
        visit_keys = time_keys(visits.patient[ended], known_at(visits.discharged[ended]))
        # Before the first visit of all, position -1 picks the appended BLANK.
        last = np.append(ended, BLANK)[np.searchsorted(visit_keys, time_keys(patient, time), "right") - 1]
        return cls(patient, time, np.where(visits.patient[last] == patient, last, BLANK))

    def days_since_visit(self, records: Records) -> Array:
        """From the end of the last visit to the anchor; 0 without dates."""
        return np.fmax(days_between(records.visits.discharged[self.last], self.time), 0)

    def time_of_next(self, events: Events) -> Array:
        """When the patient's first one of `events` after each anchor became known; NaT if there is none."""
        events = events.take(~np.isnat(events.time))
        event_keys, keys = time_keys(events.patient, events.time), time_keys(self.patient, self.time)
        order = np.argsort(event_keys)
        following = np.searchsorted(event_keys[order], keys, "right")
        is_own = np.append(events.patient[order], BLANK)[following] == self.patient
        return np.where(is_own, np.append(events.time[order], NO_TIME)[following], NO_TIME)


@dataclass(frozen=True)
class Samples(Anchors):
    """Anchors with their targets."""

    targets: Array  # [samples, outcomes] float32, NaN where an outcome is unknown; the task's own comes first
    closes: Array  # when the targets became known; NaT where that cannot be said

    @classmethod
    def labelled(cls, anchors: Anchors, label: Array, closes: Array) -> Self:
        """With one yes-or-no outcome each."""
        return cls(anchors.patient, anchors.time, anchors.last, label.astype(np.float32)[:, None], closes)

    @property
    def label(self) -> Array:
        """Whether the task's own outcome happened."""
        return self.targets[:, 0] == 1


def apply_exclusions(tally: Metadata, keep: Array, exclusions: Iterable[tuple[str, Array]]) -> Array:
    """What is left of the mask `keep`. Each dropped row is counted under the first reason that applies."""
    for reason, applies in exclusions:
        tally.exclude(reason, keep & applies)
        keep = keep & ~applies
    return keep


def identify(records: Records, visit_rows: Array, **columns: Any) -> pd.DataFrame:
    """A table of visits, with their patient's id, their own and further columns."""
    ids = records.patients.id.take(records.visits.patient[visit_rows]), records.visits.id.take(visit_rows)
    return pd.DataFrame({"patient_id": ids[0].to_pandas(), "visit_id": ids[1].to_pandas(), **columns})
