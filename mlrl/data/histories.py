"""Samples as ranges over one flat array of visits. No history is copied until it joins a batch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlrl.arrays import Array, distinct_by_row, ranges, rank_in_run
from mlrl.cohort.vocabulary import VisitTokens, Vocabulary
from mlrl.data.batch import Batch
from mlrl.sources.records import Records
from mlrl.sources.times import days_between

CODES_PER_SCORING_BATCH = 24_000
CODES_PER_TRAINING_PART = 320_000  # about 2 GB of MLRL's activations


@dataclass(frozen=True)
class Timelines:
    """Every visit, in the order of Records, as vocabulary entries."""

    tokens: Array
    offsets: Array
    patient: Array
    reach: Array  # how many visits a sample that ends here reads
    ended: Array  # for a stay that has not, when it began; NaT without dates

    @classmethod
    def encode(cls, records: Records, tokens: VisitTokens, vocabulary: Vocabulary, max_visits: int) -> Self:
        visits = records.visits
        rows = np.repeat(np.arange(len(visits), dtype=np.int32), tokens.sizes)
        return cls(
            *distinct_by_row(rows, vocabulary.encode(tokens), len(visits)),  # a visit's unknown codes count once
            visits.patient,
            np.minimum(rank_in_run(visits.patient) + 1, max_visits),
            np.fmax(visits.discharged, visits.admitted),
        )


@dataclass(frozen=True)
class Histories:
    timelines: Timelines
    last: Array  # each sample's last visit
    lengths: Array
    label: Array | None = None
    outcomes: Array | None = None

    @classmethod
    def ending_at(
        cls, timelines: Timelines, last: Array, label: Array | None = None, outcomes: Array | None = None
    ) -> Self:
        return cls(timelines, last, timelines.reach[last], label, outcomes)

    def __len__(self) -> int:
        return len(self.last)

    def __getitem__(self, rows: Array) -> Batch:
        chosen, store = self.take(rows), (self.timelines.tokens, self.timelines.offsets)
        return Batch.gather(*store, chosen.visits(), chosen.lengths, chosen.days_back(), chosen.label, chosen.outcomes)

    def take(self, rows: Array) -> Self:
        label, outcomes = (None if values is None else values[rows] for values in (self.label, self.outcomes))
        return replace(self, last=self.last[rows], lengths=self.lengths[rows], label=label, outcomes=outcomes)

    def visits(self) -> Array:
        """The visit of every step."""
        return ranges(self.last + 1 - self.lengths, self.lengths)

    def days_back(self) -> Array:
        ended = self.timelines.ended
        return np.fmax(days_between(ended[self.visits()], np.repeat(ended[self.last], self.lengths)), 0)

    def bounded_rows(self, most_codes: int | None = None) -> list[Array]:
        offsets, first = self.timelines.offsets, self.last + 1 - self.lengths
        # Visits that the sample before also reads are encoded once.
        after_previous = np.append(0, self.last + 1)[:-1]
        first_new = np.where((first < after_previous) & (after_previous <= self.last), after_previous, first)
        return bounded_batches(offsets[self.last + 1] - offsets[first_new], self.lengths, most_codes)

    def batches(self) -> Iterator[Batch]:
        return (self[rows] for rows in self.bounded_rows())

    def in_parts(self) -> list[Batch]:
        return [self[rows] for rows in self.bounded_rows(CODES_PER_TRAINING_PART)]


def bounded_batches(codes: Array, steps: Array, most_codes: int | None = None) -> list[Array]:
    """Samples in order, cut into batches whose memory is bounded whatever the histories' sizes."""
    cuts = np.flatnonzero(np.diff(np.cumsum(codes + 4 * steps) // (most_codes or CODES_PER_SCORING_BATCH))) + 1
    return np.split(np.arange(len(codes)), cuts) if len(codes) else []
