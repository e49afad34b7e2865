"""From a model's logits to its risks, and to the likelihood of what was seen.

A time to event is a chain of yes-or-no outcomes: in each interval, whether the outcome happens and, if not, whether
the patient dies. A model gives each cause a level and a trend over the intervals, which move the baseline's log-odds.
A yes-or-no outcome is the chain of one. N is the number of samples, R of logits, and T of outcomes in the chain.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from mlrl.arrays import Array
from mlrl.cohort.target_spec import TargetSpec
from mlrl.cohort.time_to_event import hazard_outcomes
from mlrl.evaluation.logistic import log_odds

TREND = 0.3  # its scale beside the level's. A smaller one is learned more slowly, and so overfits less


@dataclass(frozen=True)
class Link:
    spec: TargetSpec
    basis: Array  # [R, T] cause after cause
    baseline: Array  # [T]

    @classmethod
    def of(cls, spec: TargetSpec) -> Self:
        if not spec.horizons:
            return cls(spec, np.ones((1, 1)), np.zeros(1))
        intervals = len(spec.cuts)
        level_and_trend = np.stack([np.ones(intervals), np.linspace(-TREND, TREND, intervals)])[:intervals]
        return cls(spec, np.kron(np.eye(len(spec.baseline)), level_and_trend), np.ravel(spec.baseline))

    @property
    def width(self) -> int:
        """R"""
        return len(self.basis)

    @property
    def causes(self) -> int:
        return max(len(self.spec.baseline), 1)

    def chain(self, logits: Array) -> Array:
        """[N, R] to the log-odds [N, T]."""
        return logits @ self.basis + self.baseline

    def risks(self, logits: Array) -> Array:
        """[N, R] to [N, horizons], or [N, 1]: the cumulative incidence, which cannot fall with time."""
        hazards = expit(self.chain(logits))
        if not self.spec.horizons:
            return hazards
        hazards = hazards.reshape(len(logits), self.causes, len(self.spec.cuts))
        still_at_risk = (1 - hazards).prod(1).cumprod(1)
        happens = hazards[:, 0].copy()
        happens[:, 1:] *= still_at_risk[:, :-1]
        return happens.cumsum(1).clip(max=1)[:, np.searchsorted(self.spec.cuts, self.spec.horizons)]

    def log_odds(self, logits: Array) -> Array:
        """[N] of the risk at the last horizon."""
        return log_odds(self.risks(logits)[:, -1]) if self.spec.horizons else logits[:, 0]

    def likelihood(self, targets: Array) -> Likelihood:
        if not self.spec.horizons:
            return Likelihood(self, targets[:, :1].astype(float), np.ones((len(targets), 1)))
        by_cause = hazard_outcomes(targets.astype(float), np.array([0, *self.spec.cuts]))[: self.causes]
        return Likelihood(self, *map(np.hstack, zip(*by_cause, strict=True)))


@dataclass(frozen=True)
class Likelihood:
    """The cross-entropy of some samples, summed over them, as a function of their logits [N, R]."""

    link: Link
    happened: Array  # [N, T]
    weight: Array  # [N, T]

    def loss(self, logits: Array) -> float:
        chain = self.link.chain(logits)
        softplus = np.maximum(chain, 0) + np.log1p(np.exp(-np.abs(chain)))  # several times as fast as logaddexp
        return float((self.weight * (softplus - self.happened * chain)).sum())

    def derivatives(self, logits: Array) -> tuple[Array, Array]:
        """The first, [N, R], and the second, [N, R, R]."""
        basis, hazard = self.link.basis, expit(self.link.chain(logits))
        gradient = (self.weight * (hazard - self.happened)) @ basis.T
        pairs = (basis[:, None] * basis[None]).reshape(-1, basis.shape[1])
        curvature = (self.weight * hazard * (1 - hazard)) @ pairs.T
        return gradient, curvature.reshape(len(logits), len(basis), len(basis))
