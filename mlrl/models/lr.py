"""Logistic regression on code counts, fitted to convergence, with its L2 penalty chosen on validation."""

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits
from torch import Tensor

from mlrl import errors
from mlrl.arrays import Array
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.models.exact import ExactModel
from mlrl.models.layers import ABSENCES
from mlrl.registry import MODELS


@MODELS.register("lr")
class Logistic(ExactModel):
    class Settings(errors.Settings):
        inverse_penalties: list[PositiveFloat] = Field(min_length=1)
        last_visit: bool

    weight: Tensor
    bias: Tensor

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.reads_last_visit = settings.last_visit
        code_blocks = 2 if settings.last_visit else 1
        numbers = 2 * self.used_numbers.numel()
        self.register_buffer("weight", torch.zeros(1 + code_blocks * len(vocabulary) + ABSENCES + numbers))
        self.register_buffer("bias", torch.zeros(()))

    def numbers(self, batch: Batch) -> sparse.csr_matrix:
        """With their squares, so that both a high and a low value can be bad. A missing one is the median."""
        scores = super().numbers(batch) / 2
        return sparse.hstack([scores, scores.power(2)], format="csr")

    def log_odds(self, features: sparse.csr_matrix) -> Array:
        if not (self.weight.any() or self.bias.any()):
            raise self.not_fitted()
        return features @ self.weight.cpu().numpy() + self.bias.item()

    def fit(self, data: CohortDataModule) -> None:
        """Weaken the penalty step by step, each fit starting from the last, until validation has twice got worse."""
        train, val = self.matrix(data.train), self.matrix(data.val)
        solver = LogisticRegression(solver="newton-cg", tol=1e-6, max_iter=1000, warm_start=True)
        losses: list[float] = []
        for inverse_penalty in sorted(self.settings.inverse_penalties):
            with threadpool_limits(1):  # the products are sparse, and idle BLAS threads only spin
                solver.set_params(C=inverse_penalty).fit(train, data.train.label)
            losses.append(log_loss(data.val.label, solver.predict_proba(val)))
            since_best = len(losses) - 1 - np.argmin(losses)
            if since_best == 0:
                self.weight.copy_(torch.from_numpy(solver.coef_[0]))
                self.bias.fill_(solver.intercept_[0])
            elif since_best == 2:
                break
