"""Test results as a sparse matrix, for the models that scikit-learn or LightGBM fit."""

import numpy as np
from scipy import sparse

from mlrl.arrays import Array, offsets_of, ranges, run_starts
from mlrl.cohort.courses import COUNT, COURSE, HIGHEST, LAST, LOWEST
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.histories import Histories

# For each quantity: its course in the latest visit that has it, and its extremes over the whole history.
NUMBERS = (*COURSE, "lowest ever", "highest ever")
SAMPLES_LOOKED_AT, SELDOM = 10_000, 0.02


def number_features(batch: Batch, vocabulary: Vocabulary, used: Array) -> sparse.csr_matrix:
    """[B, quantities * NUMBERS], with entries only in the columns that the mask `used` [quantities, NUMBERS] has.

    A sample that lacks a quantity has no entry for it, and any other has one even where that is zero.
    """
    sample, quantity, numbers = _by_sample_and_quantity(batch, vocabulary)
    row, number = np.nonzero(used[quantity])
    offsets = offsets_of(np.bincount(sample[row], minlength=len(batch)))
    entries = numbers[row, number].astype(float), quantity[row] * len(NUMBERS) + number, offsets
    return sparse.csr_matrix(entries, shape=(len(batch), used.size))


def informative_numbers(train: Histories, vocabulary: Vocabulary) -> Array:
    """A mask [quantities, NUMBERS] of the last result, and of each other number that is often not a copy of one.

    Where a test is done once, its first, last and mean are the same. Copies would only slow a fit down, and outweigh
    the other inputs.
    """
    shape = len(vocabulary.normal_scores), len(NUMBERS)
    if not vocabulary.normal_scores:
        return np.zeros(shape, bool)
    differing, present = np.zeros(shape), np.zeros(shape[0])
    for batch in train.take(np.arange(0, len(train), len(train) // SAMPLES_LOOKED_AT + 1)).batches():
        _, quantity, numbers = _by_sample_and_quantity(batch, vocabulary)
        if_done_once = numbers[:, [*[LAST] * len(COURSE), LOWEST, HIGHEST]]
        if_done_once[:, COUNT] = np.log(2)
        np.add.at(differing, quantity, ~np.isclose(numbers, if_done_once))
        np.add.at(present, quantity, 1)
    return (differing > SELDOM * present[:, None]) | (np.arange(len(NUMBERS)) == LAST)


def _by_sample_and_quantity(batch: Batch, vocabulary: Vocabulary) -> tuple[Array, Array, Array]:
    """Each pair of a sample and a quantity that it has, in that order, and the pair's NUMBERS."""
    measured, visit = batch.measured.cpu().numpy(), batch.step_visit.cpu().numpy()
    offsets = np.searchsorted(measured, batch.visit_offsets.cpu().numpy())
    sizes = np.diff(offsets)[visit]
    token = measured[ranges(offsets[visit], sizes)]  # step after step, so in time order within a sample
    sample = np.repeat(batch.step_sample.cpu().numpy(), sizes)
    quantity = vocabulary.quantity[batch.tokens.cpu().numpy()[token]]

    keys = sample * len(vocabulary.normal_scores) + quantity
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(run_starts(keys[order]))
    values = batch.token_values.float().cpu().numpy().take(token[order], axis=0)
    latest = values.take(starts + np.diff(starts, append=len(order)) - 1, axis=0)
    lowest, highest = np.minimum.reduceat(values[:, LOWEST], starts), np.maximum.reduceat(values[:, HIGHEST], starts)
    return sample[order[starts]], quantity[order[starts]], np.column_stack([latest, lowest, highest])
