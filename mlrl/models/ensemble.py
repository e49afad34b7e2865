"""A weighted mean of other models' log-odds. Each member is fitted once for each inner fold.

training/cross_fitting.py fits it. F is the number of folds, N that of the members, and R that of a model's logits.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from pydantic import Field
from scipy.optimize import minimize
from torch import Tensor, nn

from mlrl import errors
from mlrl.arrays import Array
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError
from mlrl.evaluation.link import Likelihood
from mlrl.models import build_model
from mlrl.models.base import Model, OptimizerSettings, Output, Start
from mlrl.models.exact import FittedAtOnce
from mlrl.registry import MODELS

PULL_TO_EQUAL = 20.0  # a ridge penalty on unequal weights, which matters only with few events


class Member(errors.Settings):
    """What a run of that model alone would have under `model` and `optimizer`."""

    model: dict[str, Any]
    optimizer: OptimizerSettings

    def build(self, vocabulary: Vocabulary, seed: int = 0) -> Model:
        return build_model(self.model, vocabulary, self.optimizer, seed=seed)


@MODELS.register("ensemble")
class Ensemble(FittedAtOnce):
    class Settings(errors.Settings):
        members: list[str] = Field(min_length=1)
        folds: int = Field(ge=2, le=20)
        member_keys: dict[str, Member]

    predicts = ("yes_or_no", "horizons")
    weights: Tensor

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.fitted = nn.ModuleList()
        for name in settings.members:
            try:
                self.fitted.extend(settings.member_keys[name].build(vocabulary) for _ in range(settings.folds))
            except MlrlError as error:
                raise MlrlError(f"For the member {name}: {error}") from None
        self.register_buffer("weights", torch.zeros(len(settings.members)))
        # Of each sample of the cohort, from the members that never saw its patient; NaN for a test sample.
        # These are patients' own scores, so only checkpoints keep them, and no saved model.
        self.out_of_fold: Tensor | None = None
        self.cross_fit: Callable[[Ensemble, CohortDataModule], object] | None = None
        self.starts: list[Start | None] = [None] * len(self.fitted)

    def start_from(self, earlier: Model, data: CohortDataModule, same_outcome: bool) -> None:
        """Each member will start from the one in its place."""
        assert isinstance(earlier, Ensemble)
        if (earlier.settings.members, earlier.settings.folds) != (self.settings.members, self.settings.folds):
            raise MlrlError("An ensemble keeps the model.members and model.folds of init. Leave them out.")
        self.starts = [Start(cast(Model, member), same_outcome) for member in earlier.fitted]

    def fit(self, data: CohortDataModule) -> None:
        if self.cross_fit is None:
            raise MlrlError("An ensemble that was loaded cannot be fitted again. Make a new one with api.build_model.")
        self.cross_fit(self, data)

    def combine(self, logits: Array, targets: Array) -> None:
        """Sets the weights from every sample's out-of-fold `logits` [samples, R, N], where it has any."""
        held_out = ~np.isnan(logits[:, 0, 0])
        weights = fit_weights(logits[held_out], self.target.link.likelihood(targets[held_out]))
        self.weights.copy_(torch.from_numpy(weights))
        self.out_of_fold = torch.from_numpy(logits @ weights)

    def forward(self, batch: Batch) -> Output:
        if not self.weights.any():
            raise self.not_fitted()
        shares = (self.weights / self.settings.folds).repeat_interleave(self.settings.folds).tolist()  # [N * F]
        logits = [
            share * member(batch).logits.float() for share, member in zip(shares, self.fitted, strict=True) if share
        ]
        return Output(torch.stack(logits).sum(0))

    def held_out_logits(self, data: CohortDataModule) -> Tensor:
        if self.out_of_fold is None or len(self.out_of_fold) != len(data.cohort.samples):
            raise MlrlError(
                "This ensemble has learned from the validation patients, and lacks their out-of-fold scores. Use the "
                "model that was fitted, or its checkpoint, with the same datamodule."
            )
        return self.out_of_fold

    def validation_logits(self, batch: Batch) -> Tensor:
        """Out of fold for a sample that it has learned from."""
        if self.out_of_fold is None or batch.cohort_rows is None:
            return super().validation_logits(batch)
        held_out = self.out_of_fold[batch.cohort_rows.cpu()].to(batch.targets.device, torch.float32)
        # A batch comes from one split, so either all of its samples have such a score or none has.
        return super().validation_logits(batch) if held_out.isnan().any() else held_out

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["out_of_fold"] = self.out_of_fold

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.out_of_fold = checkpoint["out_of_fold"]


def fit_weights(logits: Array, likelihood: Likelihood) -> Array:
    """[N], none negative and with a sum of one: as in a logistic regression on `logits` [samples, R, N]."""
    centred, (_, width, count) = logits - logits.mean(0), logits.shape

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        weights, intercepts = parameters[:count], parameters[count:]
        linear, spread = centred @ weights + intercepts, weights - weights.mean()
        loss, error = likelihood.loss(linear) + PULL_TO_EQUAL * spread @ spread / 2, likelihood.derivatives(linear)[0]
        return loss, np.append(np.tensordot(error, centred) + PULL_TO_EQUAL * spread, error.sum(0))

    start = np.append(np.full(count, 1 / count), logits.mean((0, 2)))
    bounds = [*[(0, None)] * count, *[(None, None)] * width]
    weights = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x[:count]
    return weights / weights.sum() if weights.any() else start[:count]
