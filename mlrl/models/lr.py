"""Logistic regression on code counts, fitted to convergence, with its L2 penalty chosen on validation."""

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from scipy import sparse
from torch import Tensor

from mlrl.arrays import Array
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.models.history_counts import HistoryCountModel
from mlrl.models.ridge import Ridge
from mlrl.registry import MODELS

HEAD_START = 2.0  # in log-likelihood: what a correction to an earlier model must gain over the slightest one


@MODELS.register("lr")
class Logistic(HistoryCountModel):
    class Settings(HistoryCountModel.Settings):
        inverse_penalties: list[PositiveFloat] = Field(min_length=1)
        last_visit: bool
        log_counts: bool = False

    columns_per_number = 2
    weight: Tensor
    bias: Tensor

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        self.reads_last_visit = settings.last_visit
        super().__init__(settings, vocabulary)
        logits = (self.target.width,) if self.target.width > 1 else ()
        self.register_buffer("weight", torch.zeros(len(self.kept), *logits))
        self.register_buffer("bias", torch.zeros(logits))

    def scaled(self, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        """On a log scale, the twentieth visit with a code adds less than the second."""
        return counts.log1p() if self.settings.log_counts else counts

    def numbers(self, batch: Batch) -> sparse.csr_matrix:
        """With their squares, so that both a high and a low value can be bad. A missing one is the median."""
        scores = super().numbers(batch) / 2
        return sparse.hstack([scores, scores.power(2)], format="csr")

    def log_odds(self, features: sparse.csr_matrix) -> Array:
        if not (self.weight.any() or self.bias.any()):
            raise self.not_fitted()
        return features @ self.weight.cpu().numpy() + self.bias.cpu().numpy()

    def fit(self, data: CohortDataModule) -> None:
        """Weaken the penalty step by step, each fit starting from the last, until validation has twice got worse."""
        train, val = self.problems(data)
        solver, losses = Ridge(*train), []
        for inverse_penalty in sorted(self.settings.inverse_penalties):
            weight, bias = solver.fit(1 / inverse_penalty)
            losses.append(val.likelihood.loss(val.features @ weight + bias + val.offset))
            if self.offset and len(losses) == 1:
                losses[0] -= HEAD_START
            since_best = len(losses) - 1 - np.argmin(losses)
            if since_best == 0:
                self.weight.zero_()[self.kept] = torch.from_numpy(weight).squeeze(1).to(self.weight)
                self.bias.copy_(torch.from_numpy(bias).squeeze(0))
            elif since_best == 2:
                break
