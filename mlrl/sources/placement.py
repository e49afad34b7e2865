"""Which visit each event belongs to, and when it became known."""

from functools import cached_property

import numpy as np

from mlrl.arrays import Array, time_keys
from mlrl.sources.codes import Codes
from mlrl.sources.column import BLANK
from mlrl.sources.records import Visits
from mlrl.sources.times import NO_TIME, SECOND, day_of, end_of_day, known_at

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
            visit = self._joined(visit, part.patient, part.time, by_day=feature in BILLED)
        if feature not in BILLED:
            return visit, self._own_time(visit, part.time)
        is_later = (visit == BLANK) | (part.time > end_of_day(self.ended)[visit])
        return visit, np.where(is_later, end_of_day(part.time), self.ended[visit])

    def of_results(self, visit: Array, patient: Array, time: Array) -> tuple[Array, Array]:
        """A result that comes after its visit's end, as is usual for outpatients, belongs to when it came."""
        visit = self._joined(np.where(time > self.ended[visit], BLANK, visit), patient, time, by_day=False)
        return visit, self._own_time(visit, time)

    def _own_time(self, visit: Array, time: Array) -> Array:
        own, visit_end = known_at(time), np.where(visit == BLANK, NO_TIME, self.ended[visit])
        # An event that is dated only to its visit's last day lies within that visit.
        return np.where(time > visit_end, own, np.fmin(own, visit_end))

    def _joined(self, visit: Array, patient: Array, time: Array, by_day: bool) -> Array:
        """Each event with no visit gets the one that it falls in. Of several, that is the one which ends last.

        With `by_day`, it is enough to fall on one of the visit's days.
        """
        rows = np.flatnonzero(visit == BLANK)
        if not len(rows):
            return visit
        patient, time = patient[rows], time[rows]
        begun_by, not_ended_by = (end_of_day(time), day_of(time)) if by_day else (known_at(time),) * 2
        starts, latest_ends, latest = self._spans
        before = np.searchsorted(starts, time_keys(patient, begun_by), "right") - 1
        inside = (before >= 0) & (latest_ends[before] >= time_keys(patient, not_ended_by))
        joined = visit.copy()
        joined[rows[inside]] = latest[before[inside]]
        return joined

    @cached_property
    def _spans(self) -> tuple[Array, Array, Array]:
        """In the order of admission: the key of each start, that of the latest end so far, and the visit with it."""
        visits = self.visits
        starts = time_keys(visits.patient, visits.admitted)
        order = np.lexsort((visits.inpatient, starts))
        ends = time_keys(visits.patient, self.ended)[order]
        # A stay with no discharge ends with the next, or a blank would swallow all of the patient's later events.
        stays = np.flatnonzero(visits.inpatient[order])
        before_next = time_keys(visits.patient, visits.admitted - SECOND)[order[stays[1:]]]
        is_open = np.isnat(self.ended[order[stays[:-1]]])
        ends[stays[:-1]] = np.where(is_open, np.minimum(ends[stays[:-1]], before_next), ends[stays[:-1]])
        latest_ends = np.maximum.accumulate(ends)
        holder = np.maximum.accumulate(np.where(ends == latest_ends, np.arange(len(ends)), 0))
        return starts[order], latest_ends, order[holder]
