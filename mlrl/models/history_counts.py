"""What `lr` and `lightgbm` read beyond plain counts: groups of codes, windows of time, and when each code was seen.

An item is any visit, a token, or a group of tokens such as an ICD chapter or all drugs.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from scipy import sparse
from torch import Tensor

from mlrl import errors
from mlrl.arrays import Array, run_ends, run_starts
from mlrl.cohort.lineage import ancestors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.data.histories import Histories
from mlrl.evaluation.link import Likelihood
from mlrl.models.base import Model, Output
from mlrl.models.counts import multi_hot, visits_read
from mlrl.models.exact import ExactModel
from mlrl.models.transfer import Offset, Translated, counterparts_in
from mlrl.sources.features import FEATURE_OF_FIELD

HALFWAY_DAYS = 90  # after which a code's recency is one half


class Problem(NamedTuple):
    """A split, as a solver takes it."""

    features: sparse.csr_matrix
    likelihood: Likelihood
    offset: Array  # [samples, R] what the fitted logits are added to


class HistoryCountModel(ExactModel):
    """With all three settings off, its features are those of any ExactModel."""

    class Settings(errors.Settings):
        hierarchy: bool = False
        windows: list[PositiveInt] = Field(default_factory=list)
        recency: bool = False

    predicts = ("yes_or_no", "horizons")
    kept: Tensor  # a mask of the columns of `features` that were fitted on

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.groups = groups_of(vocabulary.tokens) if settings.hierarchy else sparse.csr_matrix((len(vocabulary), 0))
        items = 1 + len(vocabulary) + self.groups.shape[1]
        further = 2 * self.groups.shape[1] + items * (len(settings.windows) + 2 * settings.recency)
        self.has_further_features = further > 0
        self.register_buffer("kept", torch.ones(self.feature_count + further, dtype=torch.bool), further > 0)
        self.offset: Offset | None = None
        self.register_load_state_dict_pre_hook(_make_room_for_offset)

    def start_from(self, earlier: Model, data: CohortDataModule, same_outcome: bool) -> None:
        """It keeps the earlier model, and `fit` then finds a correction to it."""
        entries = counterparts_in(earlier.vocabulary, self.vocabulary)
        self.offset = Offset(Translated(copy.deepcopy(earlier), entries), self.target.width)
        self.offset.fit(data.train, self.target.link.likelihood(data.train.dense_targets), same_outcome)

    def forward(self, batch: Batch) -> Output:
        logits = super().forward(batch).logits
        return Output(logits + torch.from_numpy(self.offset(batch)).to(logits) if self.offset else logits)

    def features(self, batch: Batch) -> sparse.csr_matrix:
        if not self.has_further_features:
            return super().features(batch)
        codes, visit = multi_hot(batch, len(self.vocabulary)), batch.step_visit.cpu().numpy()
        groups, days = codes @ self.groups, batch.days_back.cpu().numpy()
        items = sparse.hstack([sparse.csr_matrix(np.ones((batch.visit_count, 1))), groups, codes], format="csr")
        of_groups = visits_read(batch) @ groups, groups[visit[batch.last_step.cpu().numpy()]]
        in_time = [visits_read(batch, days <= window) @ items for window in self.settings.windows]
        in_time += _latest_and_earliest(items[visit], batch) if self.settings.recency else []
        # Of equal columns the first is kept. That must be the group's, which a new code falls into as well.
        blocks = [*map(self.scaled, of_groups), super().features(batch), *map(self.scaled, in_time)]
        return sparse.hstack(blocks, format="csr")

    def problems(self, data: CohortDataModule) -> tuple[Problem, Problem]:
        """Chooses the `kept` columns, and gives them for the training and the validation samples."""
        train = self.matrix(data.train)
        if self.has_further_features:
            self.kept.copy_(torch.from_numpy(distinct_columns(train)))
        return self._problem(train, data.train), self._problem(self.matrix(data.val), data.val)

    def _problem(self, features: sparse.csr_matrix, histories: Histories) -> Problem:
        offset = self.offset.of(histories) if self.offset else np.zeros((len(histories), self.target.width))
        return Problem(self.kept_columns(features), self.target.link.likelihood(histories.dense_targets), offset)

    def kept_columns(self, features: sparse.csr_matrix) -> sparse.csr_matrix:
        return features[:, self.kept.cpu().numpy()]


def _make_room_for_offset(model: HistoryCountModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    description = state.get(f"{prefix}offset.description")
    model.offset = None if description is None else Offset.described_by(description)


def groups_of(tokens: list[str]) -> sparse.csr_matrix:
    """[tokens, groups] with a one where a token lies in a group: one of its ICD ancestors, or its kind of code."""
    members: dict[str, list[int]] = {}
    for row, token in enumerate(tokens):
        kind = FEATURE_OF_FIELD.get(token.partition(":")[0])
        for group in [*ancestors(token), *([kind] if kind else [])]:
            members.setdefault(group, []).append(row)
    for row, token in enumerate(tokens):  # a category may be a token as well as the group of those below it
        members.get(token, []).append(row)
    rows = [row for found in members.values() for row in found]
    columns = np.repeat(np.arange(len(members)), np.array([len(found) for found in members.values()], int))
    return sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), shape=(len(tokens), len(members)))


def distinct_columns(features: sparse.csr_matrix) -> Array:
    """A mask of the columns that are no copy of an earlier one. With one visit to a patient, most would be."""
    signatures = np.random.default_rng(0).random(features.shape[0]) @ features
    distinct = np.zeros(features.shape[1], bool)
    distinct[np.unique(signatures, return_index=True)[1]] = True
    return distinct


def _latest_and_earliest(by_step: sparse.csr_matrix, batch: Batch) -> list[sparse.csr_matrix]:
    """From [S, items] to two of [B, items]: how recent an item's latest step is, and its earliest.

    Each is one on the sample's day and nears zero with time. Zero itself stands for never.
    """
    seen = by_step.tocsc().tocoo()  # item after item, each with its steps in order
    sample, days = batch.step_sample.cpu().numpy()[seen.row], batch.days_back.cpu().numpy()[seen.row]
    nearness = HALFWAY_DAYS / (HALFWAY_DAYS + days.astype(float))
    ends = run_ends(seen.col) | run_ends(sample), run_starts(seen.col) | run_starts(sample)
    shape = len(batch), by_step.shape[1]
    return [sparse.csr_matrix((nearness[end], (sample[end], seen.col[end])), shape=shape) for end in ends]
