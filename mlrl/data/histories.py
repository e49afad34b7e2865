"""Samples as ranges over one flat array of visits. No history is copied until it joins a batch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch.utils.data import Dataset

from mlrl.arrays import Array, distinct_by_row, offsets_of, run_starts
from mlrl.cohort.normal_scores import as_scores
from mlrl.cohort.samples import Anchors
from mlrl.cohort.steps import Reach, Steps
from mlrl.cohort.tokenizer import Tokenizer
from mlrl.cohort.visit_tokens import VisitTokens
from mlrl.data.batch import Batch
from mlrl.sources.times import days_between

type Targets = Array | sparse.csr_matrix
CODES_PER_SCORING_BATCH = 24_000
CODES_PER_TRAINING_PART = 320_000  # about 2 GB of MLRL's activations


@dataclass(frozen=True)
class EncodedVisits:
    """Every step, as vocabulary entries. To a model, each is a visit."""

    steps: Steps
    tokens: Array
    offsets: Array
    values: Array | None  # [tokens, COURSE] as in a Batch; None if the model reads no numbers
    origin: Array | None  # with `values`, each token's place in the VisitTokens that it came from
    reach: Reach
    days_since_visit: tuple[float, float]  # as in the tokenizer
    vocabulary_digest: str

    @classmethod
    def encode(cls, tokens: VisitTokens, tokenizer: Tokenizer) -> Self:
        """A step's unknown codes count once."""
        steps, vocabulary = tokens.steps, tokenizer.vocabulary
        step = np.repeat(np.arange(len(steps), dtype=np.int32), tokens.sizes)
        entries, values, origin = vocabulary.entries(tokens.names)[tokens.ids], None, None
        if vocabulary.normal_scores:  # the numbers must follow their tokens, which takes a slower sort
            origin = origins(step, entries)
            entries, offsets = entries[origin], offsets_of(np.bincount(step[origin], minlength=len(steps)))
            knots = list(vocabulary.normal_scores.values())
            values = as_scores(tokens.values().take(origin, axis=0), vocabulary.quantity[entries], knots)
        else:
            entries, offsets = distinct_by_row(step, entries, len(steps))
        reach, days = tokenizer.reach, tokenizer.days_since_visit
        return cls(steps, entries, offsets, values, origin, reach, days, vocabulary.digest)


def origins(step: Array, entries: Array) -> Array:
    """From the step and the entry of each of some VisitTokens, the place among them of each token of their store."""
    keys = step.astype(np.int64) * (int(entries.max(initial=0)) + 1) + entries
    order = np.argsort(keys)
    return order[run_starts(keys[order])]


@dataclass(frozen=True)
class Histories(Dataset[Batch]):
    """Samples as a model reads them. Indexed with an array of rows, it gives their Batch."""

    store: EncodedVisits
    last: Array  # each sample's last step
    lengths: Array
    days_since_visit: Array  # from the end of that step to the sample's time
    targets: Targets | None = None  # [samples, outcomes], NaN where unknown; sparse where most are zero
    cohort_rows: Array | None = None  # for a split, each sample's row among the cohort's

    @classmethod
    def at(cls, store: EncodedVisits, anchors: Anchors, targets: Targets | None = None) -> Self:
        """What was known at each anchor."""
        last, lengths = store.steps.read_by(anchors, store.reach)
        days = store.steps.days_since(last, anchors.time)
        return cls(store, last, lengths, days.clip(*store.days_since_visit), targets)

    def __len__(self) -> int:
        return len(self.last)

    def __getitem__(self, rows: Array) -> Batch:
        chosen, store = self.take(rows), self.store
        batch = Batch.gather(
            store.tokens,
            store.offsets,
            chosen.visits(),
            chosen.lengths,
            chosen.days_back(),
            chosen.targets.toarray() if isinstance(chosen.targets, sparse.csr_matrix) else chosen.targets,
            store.values,
        )
        batch.rows, batch.vocabulary_digest = torch.tensor(rows), store.vocabulary_digest
        if chosen.cohort_rows is not None:
            batch.cohort_rows = torch.from_numpy(chosen.cohort_rows)
        return batch

    @property
    def label(self) -> Array:
        """Whether the task's own outcome happened."""
        return self.dense_targets[:, 0] == 1

    @property
    def dense_targets(self) -> Array:
        assert isinstance(self.targets, np.ndarray), "these histories have no labels"
        return self.targets

    def take(self, rows: Array) -> Self:
        return replace(
            self,
            last=self.last[rows],
            lengths=self.lengths[rows],
            days_since_visit=self.days_since_visit[rows],
            targets=None if self.targets is None else self.targets[rows],
            cohort_rows=None if self.cohort_rows is None else self.cohort_rows[rows],
        )

    def thinned(self, most: int) -> Self:
        """At most so many of the samples, evenly spread."""
        return self.take(np.arange(0, len(self), max(-(-len(self) // most), 1)))

    def visits(self) -> Array:
        """The store's row for every step of every sample."""
        return self.store.steps.history(self.last, self.lengths)

    def days_back(self) -> Array:
        """From the end of every step's visit to its sample's time."""
        timed = self.store.steps.timed
        to_last_visit = np.fmax(days_between(timed[self.visits()], np.repeat(timed[self.last], self.lengths)), 0)
        return to_last_visit + np.repeat(self.days_since_visit, self.lengths)

    def bounded_rows(self, most_codes: int | None = None) -> list[Array]:
        """The samples' rows, in order, in batches of about `most_codes` codes."""
        offsets, last = self.store.offsets, self.last
        # A sample reads the steps from `first` up to `stop`, and then its last: `stop`, or a snapshot.
        stop = self.store.steps.before[last] + 1
        first = stop + 1 - self.lengths
        # Steps that the sample before also reads are encoded once.
        after_previous = np.append(0, stop + (stop == last))[:-1]
        first_new = np.where((first < after_previous) & (after_previous <= stop), after_previous, first)
        codes = offsets[stop] - offsets[first_new] + offsets[last + 1] - offsets[last]
        return bounded_batches(codes, self.lengths, most_codes)

    def batches(self) -> Iterator[Batch]:
        return (self[rows] for rows in self.bounded_rows())

    def in_parts(self, rows: Array) -> list[Batch]:
        """These samples in as few batches as training's memory allows."""
        return [self[rows[part]] for part in self.take(rows).bounded_rows(CODES_PER_TRAINING_PART)]


def bounded_batches(codes: Array, steps: Array, most_codes: int | None = None) -> list[Array]:
    """Samples in order, cut into batches whose memory is bounded whatever the histories' sizes."""
    batch_of_sample = np.cumsum(codes + 4 * steps) // (most_codes or CODES_PER_SCORING_BATCH)
    cuts = np.flatnonzero(np.diff(batch_of_sample)) + 1
    return np.split(np.arange(len(codes)), cuts) if len(codes) else []
