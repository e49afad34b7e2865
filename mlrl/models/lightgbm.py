"""Gradient-boosted trees (Ke et al., NeurIPS 2017) on counts of codes and on numbers."""

import sys
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy import sparse
from threadpoolctl import threadpool_limits
from torch import Tensor

from mlrl import errors
from mlrl.arrays import Array
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.evaluation.link import Likelihood
from mlrl.models.history_counts import HistoryCountModel, Problem
from mlrl.registry import MODELS

ABOVE_ZERO = 10  # far more than any normal score is below it
MOST_BINS = 63  # of a feature; LightGBM's 255 would slow the search for splits


def _lightgbm() -> Any:
    return errors.import_extra("lightgbm", "lightgbm")


def threads() -> int:
    """On macOS, PyTorch and LightGBM each bring an OpenMP, and LightGBM's worker threads then crash the process."""
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


def _derivatives(likelihood: Likelihood, logits: Array, _: Any) -> tuple[Array, Array]:
    """As LightGBM takes an objective: the first and the second derivative of the loss in each logit."""
    gradient, curvature = likelihood.derivatives(logits.reshape(len(logits), -1))
    return gradient.reshape(logits.shape), np.diagonal(curvature, axis1=1, axis2=2).reshape(logits.shape)


def _loss(likelihood: Likelihood, logits: Array, _: Any) -> tuple[str, float, bool]:
    """As LightGBM takes a metric: its name, its value, and whether higher is better."""
    return "loss", likelihood.loss(logits.reshape(len(logits), -1)), False


@MODELS.register("lightgbm")
class BoostedTrees(HistoryCountModel):
    class Settings(HistoryCountModel.Settings):
        learning_rate: PositiveFloat
        num_leaves: int = Field(ge=2, le=4096)
        min_data_in_leaf: PositiveInt
        feature_fraction: float = Field(gt=0, le=1)
        feature_fraction_bynode: float = Field(default=1, gt=0, le=1)
        extra_trees: bool = False
        bagging_fraction: float = Field(gt=0, le=1)
        lambda_l2: NonNegativeFloat
        num_iterations: PositiveInt
        early_stopping_round: PositiveInt

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        _lightgbm()  # so that a missing extra is named before any work
        self.booster: Any = None

    def numbers(self, batch: Batch) -> sparse.csr_matrix:
        """Moved away from zero, which then stands for missing alone."""
        scores = super().numbers(batch)
        scores.data += ABOVE_ZERO
        return scores

    def log_odds(self, features: sparse.csr_matrix) -> Array:
        if self.booster is None:
            raise self.not_fitted()
        return self.booster.predict(self.kept_columns(features), raw_score=True, num_threads=threads())

    def fit(self, data: CohortDataModule) -> None:
        parameters = self.settings.model_dump(exclude=set(HistoryCountModel.Settings.model_fields)) | {
            "objective": "binary",
            "bagging_freq": 1,
            "max_bin": MOST_BINS,
            "seed": self.hparams["seed"],
            "deterministic": True,
            "force_row_wise": True,
            "num_threads": threads(),
            "verbosity": -1,
        }
        train, val = self.problems(data)
        measure = None
        if self.vocabulary.target.horizons:  # each logit then has trees of its own
            parameters |= {
                "objective": partial(_derivatives, train.likelihood),
                "num_class": self.target.width,
                "metric": "None",
            }
            measure = partial(_loss, val.likelihood)
        with threadpool_limits(1, "blas"):  # whose idle threads would spin beside LightGBM's
            self.booster = _lightgbm().train(
                parameters, self._dataset(train), valid_sets=[self._dataset(val)], feval=measure
            )

    def _dataset(self, problem: Problem) -> Any:
        label = problem.likelihood.happened[:, 0]
        return _lightgbm().Dataset(
            problem.features, label, init_score=problem.offset.ravel(order="F") if self.offset else None
        )

    def get_extra_state(self) -> Tensor:
        """The trees in LightGBM's text format, as bytes, so that they are saved like any weights."""
        return torch.frombuffer(bytearray(self.booster.model_to_string().encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        with threadpool_limits(1, "openmp"):  # loading takes no number of threads; see `threads`
            self.booster = _lightgbm().Booster(model_str=state.cpu().numpy().tobytes().decode())
