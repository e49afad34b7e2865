"""Which visit each event belongs to, and when it became known."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mlrl.arrays import Array, time_keys
from mlrl.sources.codes import Codes
from mlrl.sources.column import BLANK
from mlrl.sources.records import Visits
from mlrl.sources.times import NO_TIME, end_of_day, known_at

BILLED = ("diagnoses", "procedures")  # these are coded when the visit is closed, and their clock times say little


class Placement:
    """The methods give each event's row of `visits`, or BLANK if it falls in none, and the time."""

    def __init__(self, visits: Visits) -> None:
        self.visits = visits
        self.ended = known_at(visits.discharged)

    def of_codes(self, feature: str, part: Codes) -> tuple[Array, Array]:
        """What has no time of its own is known at its visit's end."""
        visit = part.visit
        if part.from_start:
            return visit, self.visits.admitted[visit]
        if part.time is None:
            return visit, self.ended[visit]
        if part.patient is not None:
            visit = self._joined(visit, part.patient, part.time, is_billed=feature in BILLED)
        if feature not in BILLED:
            return visit, self._own_time(visit, part.time)
        is_later = (visit == BLANK) | (part.time > end_of_day(self.ended)[visit])
        return visit, np.where(is_later, end_of_day(part.time), self.ended[visit])

    def of_results(self, visit: Array, patient: Array, time: Array) -> tuple[Array, Array]:
        """A result that comes after its visit's end, as is usual for outpatients, belongs to when it came."""
        visit = self._joined(np.where(time > self.ended[visit], BLANK, visit), patient, time, is_billed=False)
        return visit, self._own_time(visit, time)

    def _own_time(self, visit: Array, time: Array) -> Array:
        own, visit_end = known_at(time), np.where(visit == BLANK, NO_TIME, self.ended[visit])
        # An event that is dated only to its visit's last day lies within that visit.
        return np.where(time > visit_end, own, np.fmin(own, visit_end))

    def _joined(self, visit: Array, patient: Array, time: Array, is_billed: bool) -> Array:
        """Each event with no visit gets the stay that it falls in, or else such an outpatient visit."""
        joined = visit.copy()
        for inpatient in (True, False):
            rows = np.flatnonzero(joined == BLANK)
            if not len(rows):
                break
            # A billed code may carry its visit's first day, or its last, in place of a time.
            bounds = (end_of_day(time[rows]), time[rows]) if is_billed else (known_at(time[rows]),) * 2
            joined[rows] = self._spans[inpatient].holding(*(time_keys(patient[rows], bound) for bound in bounds))
        return joined

    @cached_property
    def _spans(self) -> dict[bool, Spans]:
        """Of the stays, and of the other visits."""
        visits, over = self.visits, self.visits.over_at()
        return {kind: Spans.of(visits, np.flatnonzero(visits.inpatient == kind), over) for kind in (True, False)}


class Spans(NamedTuple):
    """Some visits in the order of admission, with times as `time_keys`."""

    starts: Array
    latest_ends: Array  # among the visits so far
    latest: Array  # the visit with that end

    @classmethod
    def of(cls, visits: Visits, rows: Array, over: Array) -> Self:
        """Of these rows of `visits`. `over` has every visit's end, and NaT for never."""
        starts = time_keys(visits.patient[rows], visits.admitted[rows])
        order = np.argsort(starts, kind="stable")
        rows = rows[order]
        ends = time_keys(visits.patient[rows], over[rows])
        latest_ends = np.maximum.accumulate(ends)
        holder = np.maximum.accumulate(np.where(ends == latest_ends, np.arange(len(rows)), 0))
        return cls(starts[order], latest_ends, rows[holder])

    def holding(self, begun_by: Array, not_ended_before: Array) -> Array:
        """The visit that lies so, or BLANK. Of several, it is the one which ends last."""
        if not len(self.starts):
            return np.full(len(begun_by), BLANK)
        before = np.searchsorted(self.starts, begun_by, "right") - 1
        return np.where((before >= 0) & (self.latest_ends[before] >= not_ended_before), self.latest[before], BLANK)
