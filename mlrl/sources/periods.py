"""The periods in which a source follows its patients. Outside them, silence says nothing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mlrl.arrays import Array, latest_by, run_ends, run_starts, time_keys, with_spare
from mlrl.sources.column import BLANK
from mlrl.sources.rows import Rows
from mlrl.sources.times import DAY, NO_TIME, day_of

LONG_AGO = np.datetime64("1000-01-01", "s")


@dataclass(frozen=True)
class Periods(Rows):
    """In the order of patients and time, and never touching. A patient who has none is always followed."""

    patient: Array  # a row of Patients
    start: Array  # NaT if it is not stated
    end: Array  # the last day that is inside; NaT if it is not stated
    limit_follow_up: bool = True  # False where they merely span each patient's events

    @classmethod
    def of(cls, patient: Array, start: Array, end: Array) -> Self:
        """From periods in any order. Those that overlap, or follow each other without a day between, become one."""
        since = np.where(np.isnat(start), LONG_AGO, start)
        order = np.argsort(time_keys(patient, since), kind="stable")
        patient, start, end, since = patient[order], start[order], end[order], since[order]
        covered = np.maximum.accumulate(time_keys(patient, day_of(end) + DAY))
        is_new = run_starts(patient) | (time_keys(patient, day_of(since)) > np.roll(covered, 1))
        number, count = np.cumsum(is_new) - 1, int(is_new.sum())
        goes_on = np.bincount(number, np.isnat(end), count) > 0
        return cls(patient[is_new], start[is_new], np.where(goes_on, NO_TIME, latest_by(number, end, count)))

    def around(self, patient: Array, time: Array) -> tuple[Array, Array]:
        """The start and end of the patient's latest period to have begun by each time, or else of their first."""
        keys = time_keys(self.patient, day_of(np.where(np.isnat(self.start), LONG_AGO, self.start)))
        following = np.searchsorted(keys, time_keys(patient, time), "right")
        owner = with_spare(self.patient, BLANK)  # for both ends of the list
        row = np.where(owner[following - 1] == patient, following - 1, following)
        row = np.where(owner[row] == patient, row, BLANK)
        return np.append(self.start, NO_TIME)[row], np.append(self.end, NO_TIME)[row]

    def last_ends(self, patient_count: int) -> Array:
        """For each patient, the day on which follow-up ends for good, or NaT."""
        ends = np.full(patient_count, NO_TIME)
        if self.limit_follow_up:
            is_last = run_ends(self.patient)
            ends[self.patient[is_last]] = self.end[is_last]
        return ends
