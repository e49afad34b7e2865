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
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortData
from mlrl.models.base import Descent, ExactFit, Model, Output
from mlrl.models.counts import count_features, stacked


class Logistic(Model):
    class Settings(errors.Settings):
        inverse_penalties: list[PositiveFloat] = Field(min_length=1)
        last_visit: bool

    weight: Tensor
    bias: Tensor

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.vocabulary_size = len(vocabulary.tokens)
        self.register_buffer("weight", torch.zeros(1 + self.vocabulary_size * (1 + settings.last_visit)))
        self.register_buffer("bias", torch.zeros(()))

    def features(self, batch: Batch) -> sparse.csr_matrix:
        return count_features(batch, self.vocabulary_size, self.settings.last_visit)

    def forward(self, batch: Batch) -> Output:
        return Output(torch.from_numpy(self.features(batch) @ self.weight.cpu().numpy()).to(self.bias) + self.bias)

    def stages(self) -> list[ExactFit | Descent]:
        return [ExactFit(self.fit)]

    def fit(self, data: CohortData) -> None:
        """Weaken the penalty step by step, each fit starting from the last, until validation has twice got worse."""
        train, val = stacked(data.train, self.features), stacked(data.val, self.features)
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


MODEL = Logistic
