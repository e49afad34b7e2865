"""The steps that a model reads: the visits and, between them, the days on which events fell outside any visit.

Such a day is an input and nothing more. Tasks never see it, so it gives no sample and counts as no visit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mlrl.arrays import Array, rank_in_run, time_keys
from mlrl.cohort.samples import Anchors
from mlrl.sources.column import BLANK
from mlrl.sources.records import Records
from mlrl.sources.times import day_of, days_between, end_of_day, known_at


@dataclass(frozen=True)
class Steps:
    """In the order of patients and of when each step's end was known. With no such days, they are the visits."""

    patient: Array
    visit: Array  # a row of Visits, or BLANK for a day
    ended: Array  # for a stay that has not, when it began; NaT without dates
    of_visit: Array  # each visit's step
    day_keys: Array  # the `time_keys` of the days' ends, in order
    of_day: Array  # each of those days' step

    @classmethod
    def of(cls, records: Records, patient: Array, time: Array) -> Self:
        """With a day for each of these events, which fall in no visit."""
        visits = records.visits
        day_keys, event = np.unique(time_keys(patient, end_of_day(time)), return_index=True)
        known = np.fmax(known_at(visits.discharged), visits.admitted)
        # A stay that has not ended stands after visits that ended later than it began.
        visit_keys = np.maximum.accumulate(time_keys(visits.patient, known))
        of_visit = np.arange(len(visits)) + np.searchsorted(day_keys, visit_keys, "right")
        of_day = np.arange(len(day_keys)) + np.searchsorted(visit_keys, day_keys, "left")

        def merged(of_visits: Array, of_days: Array | int) -> Array:
            values = np.empty(len(of_visit) + len(of_day), of_visits.dtype)
            values[of_visit], values[of_day] = of_visits, of_days
            return values

        ended = merged(np.fmax(visits.discharged, visits.admitted), day_of(time[event]))
        return cls(
            merged(visits.patient, patient[event]),
            merged(np.arange(len(visits)), BLANK),
            ended,
            of_visit,
            day_keys,
            of_day,
        )

    def __len__(self) -> int:
        return len(self.patient)

    def holding(self, visit: Array, patient: Array, time: Array) -> Array:
        """The step of each of these events."""
        step, outside = self.of_visit[visit].astype(np.int32), np.flatnonzero(visit == BLANK)
        day = np.searchsorted(self.day_keys, time_keys(patient[outside], end_of_day(time[outside])))
        step[outside] = self.of_day[day]
        return step

    def last_read(self, anchors: Anchors) -> Array:
        """The last step that had ended by each anchor."""
        days_over = np.searchsorted(self.day_keys, time_keys(anchors.patient, anchors.time), "right")
        # Another patient's day, or the appended BLANK, comes before the anchor's visit.
        last_day = np.append(self.of_day, BLANK)[np.where(np.isnat(anchors.time), 0, days_over) - 1]
        return np.maximum(self.of_visit[anchors.last], last_day)

    def days_since(self, anchors: Anchors) -> Array:
        """From the end of that step to the anchor; 0 without dates."""
        return np.fmax(days_between(self.ended[self.last_read(anchors)], anchors.time), 0)

    def reach(self, most: int) -> Array:
        """How many steps a sample reads whose last is each of them."""
        return np.minimum(rank_in_run(self.patient) + 1, most)

    def from_visits(self, visits: Array) -> Array:
        """A mask of visits as one of steps, in which no day is chosen."""
        return visits[self.visit] & (self.visit != BLANK)
