"""Samples as ranges over one flat array of visits. No history is copied until it joins a batch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch.utils.data import Dataset

from mlrl.arrays import Array, distinct_by_row, ranges, rank_in_run
from mlrl.cohort.tokenizer import Tokenizer
from mlrl.cohort.vocabulary import VisitTokens
from mlrl.data.batch import Batch
from mlrl.sources.records import Records
from mlrl.sources.times import days_between

CODES_PER_SCORING_BATCH = 24_000
CODES_PER_TRAINING_PART = 320_000  # about 2 GB of MLRL's activations


@dataclass(frozen=True)
class EncodedVisits:
    """Every visit, in the order of Records, as vocabulary entries."""

    tokens: Array
    offsets: Array
    patient: Array
    reach: Array  # how many visits a sample that ends here reads
    ended: Array  # for a stay that has not, when it began; NaT without dates
    days_since_visit: tuple[float, float]  # as in the tokenizer
    vocabulary_digest: str

    @classmethod
    def encode(cls, records: Records, tokens: VisitTokens, tokenizer: Tokenizer) -> Self:
        visits = records.visits
        rows = np.repeat(np.arange(len(visits), dtype=np.int32), tokens.sizes)
        # A visit's unknown codes count once.
        entries, offsets = distinct_by_row(rows, tokenizer.vocabulary.encode(tokens), len(visits))
        reach = np.minimum(rank_in_run(visits.patient) + 1, tokenizer.max_visits)
        ended = np.fmax(visits.discharged, visits.admitted)
        return cls(
            entries, offsets, visits.patient, reach, ended, tokenizer.days_since_visit, tokenizer.vocabulary.digest
        )


@dataclass(frozen=True)
class Histories(Dataset[Batch]):
    """Samples as a model reads them. Indexed with an array of rows, it gives their Batch."""

    store: EncodedVisits
    last: Array  # each sample's last visit
    lengths: Array
    days_since_visit: Array  # from the end of that visit to the sample's time
    targets: Array | None = None  # [samples, outcomes], NaN where unknown

    @classmethod
    def ending_at(
        cls, store: EncodedVisits, last: Array, days_since_visit: Array | None = None, targets: Array | None = None
    ) -> Self:
        """With no `days_since_visit`, each sample lies at its last visit's end."""
        days = np.zeros(len(last)) if days_since_visit is None else days_since_visit
        return cls(store, last, store.reach[last], days.clip(*store.days_since_visit), targets)

    def __len__(self) -> int:
        return len(self.last)

    def __getitem__(self, rows: Array) -> Batch:
        chosen, store = self.take(rows), self.store
        batch = Batch.gather(
            store.tokens, store.offsets, chosen.visits(), chosen.lengths, chosen.days_back(), chosen.targets
        )
        batch.rows, batch.vocabulary_digest = torch.tensor(rows), store.vocabulary_digest
        return batch

    @property
    def label(self) -> Array:
        """Whether the task's own outcome happened."""
        assert self.targets is not None, "these histories have no labels"
        return self.targets[:, 0] == 1

    def take(self, rows: Array) -> Self:
        return replace(
            self,
            last=self.last[rows],
            lengths=self.lengths[rows],
            days_since_visit=self.days_since_visit[rows],
            targets=None if self.targets is None else self.targets[rows],
        )

    def visits(self) -> Array:
        """The visit of every step."""
        return ranges(self.last + 1 - self.lengths, self.lengths)

    def days_back(self) -> Array:
        """From the end of every step's visit to its sample's time."""
        ended = self.store.ended
        to_last_visit = np.fmax(days_between(ended[self.visits()], np.repeat(ended[self.last], self.lengths)), 0)
        return to_last_visit + np.repeat(self.days_since_visit, self.lengths)

    def bounded_rows(self, most_codes: int | None = None) -> list[Array]:
        """The samples' rows, in order, in batches of about `most_codes` codes."""
        offsets, first = self.store.offsets, self.last + 1 - self.lengths
        # Visits that the sample before also reads are encoded once.
        after_previous = np.append(0, self.last + 1)[:-1]
        first_new = np.where((first < after_previous) & (after_previous <= self.last), after_previous, first)
        return bounded_batches(offsets[self.last + 1] - offsets[first_new], self.lengths, most_codes)

    def batches(self) -> Iterator[Batch]:
        return (self[rows] for rows in self.bounded_rows())

    def in_parts(self, rows: Array) -> list[Batch]:
        """These samples in as few batches as training's memory allows."""
        return [self[rows[part]] for part in self.take(rows).bounded_rows(CODES_PER_TRAINING_PART)]


def bounded_batches(codes: Array, steps: Array, most_codes: int | None = None) -> list[Array]:
    """Samples in order, cut into batches whose memory is bounded whatever the histories' sizes."""
    cuts = np.flatnonzero(np.diff(np.cumsum(codes + 4 * steps) // (most_codes or CODES_PER_SCORING_BATCH))) + 1
    return np.split(np.arange(len(codes)), cuts) if len(codes) else []
