"""The steps that a model reads: the visits and, between them, the days on which events fell outside any visit.

Such a day is an input and nothing more. Tasks never see it, so it gives no sample and counts as no visit.
After all of these whole steps come the snapshots: steps that are made for one anchor each, and only ever read last.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mlrl.arrays import Array, offsets_of, ranges, rank_in_run, time_keys, with_spare
from mlrl.cohort.samples import Anchors
from mlrl.sources.column import BLANK
from mlrl.sources.records import Records
from mlrl.sources.times import DAY, day_of, days_between, end_of_day


class Reach(NamedTuple):
    """How far back a sample reads."""

    most_steps: int
    days: int | None  # calendar days from a step's end to the sample's time


@dataclass(frozen=True)
class Steps:
    """Whole steps are in the order of patients and of when each was over. With no such days, they are the visits."""

    patient: Array
    visit: Array  # a row of Visits, or BLANK for a day
    ended: Array  # for a stay that has not, when it began; NaT without dates
    timed: Array  # what a model counts the step's age from: `ended`, or the admission if it may not read lengths
    before: Array  # the step that precedes it in a history
    earlier: Array  # how many do
    of_visit: Array  # each visit's step
    day_keys: Array  # the `time_keys` of the days' ends, in order
    of_day: Array  # each of those days' step
    snapshot_keys: Array  # the `time_keys` of the snapshots' anchors, in order

    @classmethod
    def of(cls, records: Records, patient: Array, time: Array, reads_length: bool = True) -> Self:
        """With a day for each of these events, which fall in no visit."""
        visits = records.visits
        day_keys, event = np.unique(time_keys(patient, end_of_day(time)), return_index=True)
        visit_keys = np.maximum.accumulate(time_keys(visits.patient, visits.over_at()))
        of_visit = np.arange(len(visits)) + np.searchsorted(day_keys, visit_keys, "right")
        of_day = np.arange(len(day_keys)) + np.searchsorted(visit_keys, day_keys, "left")

        def merged(of_visits: Array, of_days: Array | int) -> Array:
            values = np.empty(len(of_visit) + len(of_day), of_visits.dtype)
            values[of_visit], values[of_day] = of_visits, of_days
            return values

        owner = merged(visits.patient, patient[event])
        ended = merged(np.fmax(visits.discharged, visits.admitted), day_of(time[event]))
        return cls(
            patient=owner,
            visit=merged(np.arange(len(visits)), BLANK),
            ended=ended,
            timed=ended if reads_length else merged(visits.admitted, day_of(time[event])),
            before=np.arange(len(owner)) - 1,
            earlier=rank_in_run(owner),
            of_visit=of_visit,
            day_keys=day_keys,
            of_day=of_day,
            snapshot_keys=np.empty(0, np.int64),
        )

    def with_snapshots(self, anchors: Anchors, ended: Array) -> Self:
        """With a snapshot for each anchor. They must be in the order of patients and time, and all differ."""
        before = self.last_read(anchors)
        added = {
            "patient": anchors.patient,
            "visit": anchors.stay,
            "ended": ended,
            "timed": ended,
            "before": before,
            "earlier": np.where(before == BLANK, 0, self.earlier[before] + 1),
        }
        columns = {name: np.concatenate([getattr(self, name), values]) for name, values in added.items()}
        return replace(self, **columns, snapshot_keys=time_keys(anchors.patient, anchors.time))

    def __len__(self) -> int:
        return len(self.patient)

    @property
    def whole_count(self) -> int:
        return len(self) - len(self.snapshot_keys)

    @property
    def is_whole(self) -> Array:
        return np.arange(len(self)) < self.whole_count

    @property
    def is_ongoing(self) -> Array:
        """A mask of the snapshots within a stay."""
        return ~self.is_whole & (self.visit != BLANK)

    def holding(self, visit: Array, patient: Array, time: Array) -> Array:
        """The whole step of each of these events."""
        step, outside = self.of_visit[visit].astype(np.int32), np.flatnonzero(visit == BLANK)
        day = np.searchsorted(self.day_keys, time_keys(patient[outside], end_of_day(time[outside])))
        step[outside] = self.of_day[day]
        return step

    def last_read(self, anchors: Anchors) -> Array:
        """Each anchor's snapshot if it has one, or else the last step that had ended by then, or BLANK."""
        keys = time_keys(anchors.patient, anchors.time)
        days_over = np.where(np.isnat(anchors.time), 0, np.searchsorted(self.day_keys, keys, "right"))
        last_day = with_spare(self.of_day, BLANK)[days_over - 1]
        last_day = np.where(self.patient[last_day] == anchors.patient, last_day, BLANK)
        last = np.maximum(with_spare(self.of_visit, BLANK)[anchors.last], last_day)
        snapshot = np.searchsorted(self.snapshot_keys, keys)
        return np.where(with_spare(self.snapshot_keys, BLANK)[snapshot] == keys, self.whole_count + snapshot, last)

    def of_own_visit(self, anchors: Anchors) -> Array:
        """The step in which each anchor reads the visit that it is named after."""
        return np.where(anchors.stay == BLANK, self.of_visit[anchors.last], self.last_read(anchors))

    def read_by(self, anchors: Anchors, reach: Reach) -> tuple[Array, Array]:
        """Each anchor's `last_read` step, and the `lengths` of its history."""
        last = self.last_read(anchors)
        return last, self.lengths(last, anchors.time, reach)

    def days_since(self, last: Array, time: Array) -> Array:
        """From the end of each of these steps to each time; 0 without dates."""
        return np.fmax(days_between(self.ended[last], time), 0)

    def lengths(self, last: Array, time: Array, reach: Reach) -> Array:
        """How many steps a sample at each time reads, of which `last` is the last. That one is always read."""
        earlier = self.earlier[last]
        if reach.days:
            whole = slice(self.whole_count)
            keys = np.maximum.accumulate(time_keys(self.patient[whole], self.ended[whole]))
            first = np.searchsorted(keys, time_keys(self.patient[last], day_of(time) - reach.days * DAY))
            earlier = np.clip(self.before[last] + 1 - first, 0, earlier)
        return np.minimum(earlier + 1, reach.most_steps)

    def history(self, last: Array, lengths: Array) -> Array:
        """The steps of such samples, oldest first and sample after sample."""
        steps = ranges(self.before[last] + 2 - lengths, lengths)
        steps[np.cumsum(lengths) - 1] = last
        return steps

    def summed(self, by_step: Array, last: Array, lengths: Array) -> Array:
        """A number or a mask for each step, summed over each such sample's steps."""
        so_far, stop = offsets_of(by_step), self.before[last] + 1
        return so_far[stop] - so_far[stop + 1 - lengths] + by_step[last]

    def read_at_all(self, last: Array, lengths: Array) -> Array:
        """A mask of the steps that any such sample reads."""
        stop = self.before[last] + 1
        begun, over = (np.bincount(ends, minlength=len(self) + 1) for ends in (stop + 1 - lengths, stop))
        return (np.cumsum(begun - over)[:-1] > 0) | (np.bincount(last, minlength=len(self)) > 0)

    def latest_among(self, chosen: Array, last: Array, lengths: Array) -> Array:
        """For each such sample, the position in `chosen` of the latest step that it reads, or BLANK. They must rise."""
        stop, spared = self.before[last] + 1, with_spare(chosen, BLANK)
        at_last, earlier = np.searchsorted(chosen, last, "right") - 1, np.searchsorted(chosen, stop) - 1
        return np.select([spared[at_last] == last, spared[earlier] >= stop + 1 - lengths], [at_last, earlier], BLANK)

    def from_visits(self, visits: Array) -> Array:
        """A mask of visits as one of steps, in which no day and no snapshot is chosen."""
        return visits[self.visit] & (self.visit != BLANK) & self.is_whole
