"""Code counts and test results as sparse matrices, for the models that scikit-learn or LightGBM fit."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from mlrl.arrays import offsets_of, ranges, run_starts
from mlrl.cohort.courses import COURSE, HIGHEST, LOWEST
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.histories import Histories

NUMBERS_PER_QUANTITY = len(COURSE) + 2


def multi_hot(batch: Batch, vocabulary_size: int) -> sparse.csr_matrix:
    """[V, vocabulary]"""
    tokens, offsets = batch.tokens.cpu().numpy(), batch.visit_offsets.cpu().numpy()
    return sparse.csr_matrix((np.ones(len(tokens)), tokens, offsets), shape=(batch.visit_count, vocabulary_size))


def count_features(batch: Batch, vocabulary_size: int, last_visit: bool) -> sparse.csr_matrix:
    """Each sample's number of visits, its code counts over the history and, if asked, its last visit's codes."""
    visits, step_visit = multi_hot(batch, vocabulary_size), batch.step_visit.cpu().numpy()
    steps = (np.ones(len(step_visit)), (batch.step_sample.cpu().numpy(), step_visit))
    blocks = [
        sparse.csr_matrix(batch.lengths.cpu().numpy()[:, None].astype(float)),
        sparse.csr_matrix(steps, shape=(len(batch), batch.visit_count)) @ visits,
    ]
    if last_visit:
        blocks.append(visits[step_visit[batch.last_step.cpu().numpy()]])
    return sparse.hstack(blocks, format="csr")


def number_features(batch: Batch, vocabulary: Vocabulary) -> sparse.csr_matrix:
    """For each quantity: its course in the latest visit that has it, and its lowest and highest over the history.

    A sample that lacks the quantity has no entry, and any other has one even where that is zero.
    """
    shape = len(batch), len(vocabulary.normal_scores) * NUMBERS_PER_QUANTITY
    if not len(batch.measured):
        return sparse.csr_matrix(shape)
    measured, visit = batch.measured.cpu().numpy(), batch.step_visit.cpu().numpy()
    offsets = np.searchsorted(measured, batch.visit_offsets.cpu().numpy())
    sizes = np.diff(offsets)[visit]
    token = measured[ranges(offsets[visit], sizes)]  # step after step, so in time order within a sample
    sample, quantity = (
        np.repeat(batch.step_sample.cpu().numpy(), sizes),
        vocabulary.quantity[batch.tokens.cpu().numpy()[token]],
    )
    keys = sample * len(vocabulary.normal_scores) + quantity
    order = np.argsort(keys, kind="stable")
    values = batch.token_values.float().cpu().numpy().take(token[order], axis=0)
    starts = np.flatnonzero(run_starts(keys[order]))
    latest = values[np.append(starts[1:], len(order)) - 1]
    lowest, highest = np.minimum.reduceat(values[:, LOWEST], starts), np.maximum.reduceat(values[:, HIGHEST], starts)
    columns = quantity[order[starts], None] * NUMBERS_PER_QUANTITY + np.arange(NUMBERS_PER_QUANTITY)
    row_offsets = offsets_of(np.bincount(sample[order[starts]], minlength=len(batch))) * NUMBERS_PER_QUANTITY
    entries = np.column_stack([latest, lowest, highest]).astype(float)
    return sparse.csr_matrix((entries.ravel(), columns.ravel(), row_offsets), shape=shape)


def stacked(histories: Histories, features: Callable[[Batch], sparse.csr_matrix]) -> sparse.csr_matrix:
    return sparse.vstack([features(batch) for batch in histories.batches()], format="csr")
