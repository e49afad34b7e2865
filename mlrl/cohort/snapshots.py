"""Steps that are made for one anchor each, because no whole step will do as its last.

Within a stay, such a snapshot holds all that was known by then and lies in no step that had ended. Where the look-back
holds no step at all, it holds only the demographics of the last visit, and lies where the look-back begins.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from mlrl.arrays import Array, ranges, time_keys
from mlrl.cohort.courses import Chunk
from mlrl.cohort.samples import Anchors
from mlrl.cohort.steps import Steps
from mlrl.sources.column import BLANK, Column
from mlrl.sources.measurements import Results
from mlrl.sources.records import DAYS_SINCE_LAST_VISIT, Records
from mlrl.sources.rows import Events
from mlrl.sources.times import DAY, day_of, days_between, end_of_day, known_at


@dataclass(frozen=True)
class Snapshots:
    """Whole step s was going on during the snapshots from first[s] up to stop[s], counted among the snapshots."""

    records: Records
    anchors: Anchors  # one for each snapshot
    steps: Steps  # with the snapshots
    began: Array  # of each whole step
    first: Array
    stop: Array

    @classmethod
    def of(cls, records: Records, steps: Steps, anchors: Anchors, lookback_days: int | None) -> Self:
        """For those of the anchors that need one."""
        anchors, ended = _needing_one(steps, anchors, lookback_days)
        extended, visits, is_day = steps.with_snapshots(anchors, ended), records.visits, steps.visit == BLANK

        def first_snapshot_from(times: Array) -> Array:
            return np.searchsorted(extended.snapshot_keys, time_keys(steps.patient, times))

        began = np.where(is_day, steps.ended, visits.admitted[steps.visit])
        # Another visit whose start is only a date may have begun after the anchor. The anchor's own stay cannot.
        first = first_snapshot_from(np.where(is_day, began, known_at(began)))
        in_stay = np.flatnonzero(anchors.stay != BLANK)
        np.minimum.at(first, steps.of_visit[anchors.stay[in_stay]], in_stay)
        stop = first_snapshot_from(np.where(is_day, end_of_day(began), visits.over_at()[steps.visit]))
        return cls(records, anchors, extended, began, first, stop)

    def events(self, events: Events, step: Array, with_gap: bool) -> tuple[Array, Events]:
        """The snapshot of each event that they hold, and those events. `step` has the whole step of each of `events`.

        `with_gap` adds the days from the last visit to each stay, which a whole visit has only once it has ended.
        """
        anchors, visits = self.anchors, self.records.visits
        rows, snapshot = self._known_in_stays(step, events.patient, events.time)
        snapshots, parts = [snapshot], [events.take(rows)]

        in_stay = anchors.stay != BLANK
        if not in_stay.all():
            facts = np.flatnonzero(events.feature.among(["demographics"]))
            facts = facts[np.argsort(events.visit[facts], kind="stable")]
            start, stop = (np.searchsorted(events.visit[facts], anchors.last, side) for side in ("left", "right"))
            counts = np.where(in_stay, 0, stop - start)
            snapshots.append(np.repeat(np.arange(len(anchors)), counts))
            parts.append(events.take(facts[ranges(start, counts)]))
        if with_gap:
            snapshot = np.flatnonzero(in_stay & (anchors.last != BLANK) & ~visits.misdated[anchors.last])
            own, count = anchors.take(snapshot), len(snapshot)
            gap = np.maximum(days_between(visits.discharged[own.last], visits.admitted[own.stay]), 0).astype(np.float32)
            feature, field, unit = (Column.constant(text, count) for text in ("encounter", DAYS_SINCE_LAST_VISIT, None))
            snapshots.append(snapshot)
            parts.append(Events(own.patient, own.stay, own.time, feature, field, gap, unit))
        return self.steps.whole_count + np.concatenate(snapshots), Events.concatenate(parts)

    def results(self, blocks: list[Results]) -> Iterator[Chunk]:
        """The results that the snapshots hold, for `Courses`."""
        for results in blocks:
            patient, time = self.records.measurements.patients_and_times(results)
            step = self.steps.holding(np.maximum(results.owner, BLANK), patient, time)
            rows, snapshot = self._known_in_stays(step, patient, time)
            # Each step has a test's results in the order taken, and the step that began earlier goes first.
            by_start = np.argsort(self.began[step[rows]], kind="stable")
            course = snapshot * len(self.records.measurements.codes) + results.test[rows]
            order = by_start[np.argsort(course[by_start], kind="stable")]
            yield Chunk(self.steps.whole_count + snapshot[order], results.test[rows[order]], results.value[rows[order]])

    def _known_in_stays(self, step: Array, patient: Array, time: Array) -> tuple[Array, Array]:
        """Each pair of a row and a snapshot within a stay, by which the row was known while its step went on."""
        rows = np.flatnonzero((self.first < self.stop)[step])
        first = np.searchsorted(self.steps.snapshot_keys, time_keys(patient[rows], time[rows]))
        first = np.maximum(first, self.first[step[rows]])
        counts = np.maximum(self.stop[step[rows]] - first, 0)
        rows, snapshot = np.repeat(rows, counts), ranges(first, counts)
        in_stay = self.anchors.stay[snapshot] != BLANK
        return rows[in_stay], snapshot[in_stay]


def _needing_one(steps: Steps, anchors: Anchors, lookback_days: int | None) -> tuple[Anchors, Array]:
    """The anchors that need a snapshot, in order and each once, and the time at which each snapshot lies."""
    ended, needs_one = anchors.time, anchors.stay != BLANK
    if lookback_days:
        ended = np.where(needs_one, ended, anchors.time - lookback_days * DAY)
        needs_one |= steps.ended[steps.last_read(anchors)] < day_of(ended)
    rows = np.flatnonzero(needs_one)
    _, distinct = np.unique(time_keys(anchors.patient[rows], anchors.time[rows]), return_index=True)
    return anchors.take(rows[distinct]), ended[rows[distinct]]
