"""Code counts as a sparse matrix, for the models that scikit-learn or LightGBM fit."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from mlrl.arrays import Array
from mlrl.data.batch import Batch
from mlrl.data.histories import Histories


def multi_hot(batch: Batch, vocabulary_size: int) -> sparse.csr_matrix:
    """[V, vocabulary]"""
    tokens, offsets = batch.tokens.cpu().numpy(), batch.visit_offsets.cpu().numpy()
    return sparse.csr_matrix((np.ones(len(tokens)), tokens, offsets), shape=(batch.visit_count, vocabulary_size))


def visits_read(batch: Batch, steps: Array | slice = slice(None)) -> sparse.csr_matrix:
    """[B, V] with a one where the visit is among the sample's steps, or among those of them that are masked."""
    sample, visit = batch.step_sample.cpu().numpy()[steps], batch.step_visit.cpu().numpy()[steps]
    return sparse.csr_matrix((np.ones(len(visit)), (sample, visit)), shape=(len(batch), batch.visit_count))


def count_features(batch: Batch, vocabulary_size: int, last_visit: bool) -> sparse.csr_matrix:
    """Each sample's number of visits, its code counts over the history and, if asked, its last visit's codes."""
    visits, step_visit = multi_hot(batch, vocabulary_size), batch.step_visit.cpu().numpy()
    blocks = [
        sparse.csr_matrix(batch.lengths.cpu().numpy()[:, None].astype(float)),
        visits_read(batch) @ visits,
    ]
    if last_visit:
        blocks.append(visits[step_visit[batch.last_step.cpu().numpy()]])
    return sparse.hstack(blocks, format="csr")


def stacked(histories: Histories, features: Callable[[Batch], sparse.csr_matrix]) -> sparse.csr_matrix:
    return sparse.vstack([features(batch) for batch in histories.batches()], format="csr")
