"""What matters of a test's results within one step: its ends, extremes and means, and how many there are."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mlrl.arrays import Array, offsets_of, ranges, run_starts
from mlrl.cohort.steps import Steps

COURSE = ("first", "last", "lowest", "highest", "mean", "recent", "count")
FIRST, LAST, LOWEST, HIGHEST, MEAN, RECENT, COUNT = range(len(COURSE))
RECENT_PARTS = 5  # `recent` is the mean of the last fifth of the results, rounded up
STEPS_AT_ONCE = 20_000


class Chunk(NamedTuple):
    """Some results. Those of one test in one step stand together, in the order taken."""

    step: Array
    test: Array
    value: Array


@dataclass(frozen=True)
class Courses:
    """Step s has the rows from offsets[s] up to offsets[s + 1], one for each of its tests."""

    tokens: list[str]
    patient: Array  # of each step
    offsets: Array
    test: Array  # into `tokens`
    values: Array  # [rows, COURSE]; all but the count are NaN for a result in words

    @classmethod
    def of(cls, tokens: list[str], steps: Steps, chunks: Iterable[Chunk], most: int) -> Self:
        """From at most so many results. Each chunk has later steps than the one before."""
        # Only the part of these that gets filled takes any memory.
        test, values = np.empty(most, np.min_scalar_type(len(tokens))), np.empty((most, len(COURSE)), np.float32)
        sizes, filled = np.zeros(len(steps), np.int64), 0
        for chunk in (chunk for chunk in chunks if len(chunk.step)):
            starts = np.flatnonzero(run_starts(chunk.step) | run_starts(chunk.test))
            by_step = np.argsort(chunk.step[starts], kind="stable")
            rows = slice(filled, filled + len(starts))
            test[rows], values[rows] = chunk.test[starts[by_step]], _summarised(chunk.value, starts)[by_step]
            np.add.at(sizes, chunk.step[starts], 1)
            filled = rows.stop
        return cls(tokens, steps.patient, offsets_of(sizes), test[:filled], values[:filled])

    def __len__(self) -> int:
        return len(self.test)

    @property
    def sizes(self) -> Array:
        return np.diff(self.offsets)

    @property
    def step(self) -> Array:
        """Of each row."""
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), self.sizes)

    def in_parts(self, chosen_steps: Array) -> Iterator[tuple[Array, Array]]:
        """The rows of the masked steps and each one's patient, some whole patients at a time."""
        steps = np.flatnonzero(chosen_steps)
        steps = steps[np.argsort(self.patient[steps], kind="stable")]
        patient = self.patient[steps]
        for part in np.split(steps, np.unique(np.searchsorted(patient, patient[STEPS_AT_ONCE::STEPS_AT_ONCE]))):
            sizes = self.offsets[part + 1] - self.offsets[part]
            yield ranges(self.offsets[part], sizes), np.repeat(self.patient[part], sizes)

    def patient_counts(self, chosen_steps: Array) -> Array:
        """For each of `tokens`, how many patients have it in the masked steps."""
        counts, width = np.zeros(len(self.tokens), np.int64), max(len(self.tokens), 1)
        for rows, patient in self.in_parts(chosen_steps):
            pairs = pd.unique(patient.astype(np.int64) * width + self.test[rows])
            counts += np.bincount(pairs % width, minlength=len(counts))
        return counts


def _summarised(value: Array, starts: Array) -> Array:
    """[runs, COURSE] for the runs of `value` that begin at `starts`."""
    count = np.diff(starts, append=len(value))
    summary = np.empty((len(starts), len(COURSE)), np.float32)
    summary[:, FIRST], summary[:, LAST] = value[starts], value[starts + count - 1]
    summary[:, LOWEST], summary[:, HIGHEST] = np.minimum.reduceat(value, starts), np.maximum.reduceat(value, starts)
    summary[:, MEAN], summary[:, COUNT] = np.add.reduceat(value, starts, dtype=np.float64) / count, count
    summary[:, RECENT], long = summary[:, LAST], np.flatnonzero(count > RECENT_PARTS)
    recent = -(-count[long] // RECENT_PARTS)
    values = value[ranges(starts[long] + count[long] - recent, recent)]
    summary[long, RECENT] = np.add.reduceat(values, offsets_of(recent)[:-1], dtype=np.float64) / recent
    return summary
