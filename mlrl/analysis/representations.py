"""The samples of a run under its frozen model, or as raw counts, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from mlrl.arrays import Array, offsets_of
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.histories import Histories
from mlrl.models.base import Model
from mlrl.models.counts import count_features, stacked
from mlrl.models.number_features import informative_numbers, number_features

MOST_TRAINING_SAMPLES, MOST_HELD_STEPS, BATCH_SIZE = 100_000, 300_000, 256
Sequences = tuple[Batch, Tensor | None]  # with each step's visit vector, which raw data leaves to the batch itself


@dataclass(frozen=True)
class Represented:
    """One split. `held` has its first batches, and is empty if the model has no visit vectors."""

    label: Array
    patients: Any
    held: list[Sequences]
    rest: list[Histories]
    model: Model | None

    def sequences(self) -> Iterator[Sequences]:
        yield from self.held
        for histories in self.rest:
            yield _encode(self.model, histories)[1]


def represent(model: Model | None, splits: Sequence[Histories], vocabulary: Vocabulary) -> list[Represented]:
    """Training, validation and test under a model's vectors, or as raw counts if there is no model."""
    shuffled = np.random.default_rng(0).permutation(len(splits[0]))[:MOST_TRAINING_SAMPLES]
    raw = partial(_raw, vocabulary, informative_numbers(splits[0], vocabulary)) if model is None else None
    represented = [_split(model, histories, raw) for histories in (splits[0].take(shuffled), *splits[1:])]
    if model is None:
        return represented
    scaler = StandardScaler(copy=False).fit(represented[0].patients)
    return [replace(split, patients=scaler.transform(split.patients)) for split in represented]


def _split(model: Model | None, histories: Histories, raw: Callable[[Batch], sparse.csr_matrix] | None) -> Represented:
    label, count = histories.label, -(-len(histories) // BATCH_SIZE)
    parts = [histories.take(rows) for rows in np.array_split(np.arange(len(histories)), count)]
    fitting = np.searchsorted(offsets_of(np.array([part.lengths.sum() for part in parts]))[:-1], MOST_HELD_STEPS)
    encoded, rest = [_encode(model, part) for part in parts[:fitting]], parts[fitting:]
    held = [(batch, visits) for _, (batch, visits) in encoded if model is None or visits is not None]
    if raw is not None:
        counts = stacked(histories, raw)
        return Represented(label, counts.astype(np.float32), held, rest, model)
    vectors = [patients for patients, _ in encoded] + [_encode(model, part)[0] for part in rest]
    return Represented(label, torch.cat(vectors).numpy(), held, rest, model)


def _raw(vocabulary: Vocabulary, used_numbers: Array, batch: Batch) -> sparse.csr_matrix:
    counts = count_features(batch, len(vocabulary), last_visit=False)
    return sparse.hstack([counts, number_features(batch, vocabulary, used_numbers)], format="csr")


@torch.no_grad()
def _encode(model: Model | None, histories: Histories) -> tuple[Any, Sequences]:
    """The patient vectors, and the sequences."""
    if model is None:
        return None, (histories[np.arange(len(histories))], None)
    outputs, steps = [model(batch) for batch in histories.in_parts(np.arange(len(histories)))], histories.lengths.sum()
    visits = [output.visits for output in outputs if output.visits is not None]
    # Each step has a vector of its own, so it is a visit of its own, and needs no codes.
    batch = Batch.gather(
        np.empty(0), np.zeros(steps + 1, int), np.arange(steps), histories.lengths, targets=histories.targets
    )
    return torch.cat([output.patient for output in outputs]), (batch, torch.cat(visits) if visits else None)
