"""Recalibration on validation, and measures of calibration."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from mlrl.arrays import Array
from mlrl.cohort.small_cells import patients_by_level
from mlrl.config import SMALLEST_GROUP
from mlrl.evaluation.link import Likelihood, Link
from mlrl.evaluation.logistic import log_odds, logistic_fit

SAMPLES_PER_BIN, MOST_BINS = 50, 10
FLATTEST_SLOPE = 0.05
PULL_TO_UNCHANGED = 0.5  # a ridge penalty that matters only for a cause with a handful of events


@dataclass(frozen=True)
class Calibration:
    """Platt scaling. Its slope is always positive, so it cannot change the order of a logit's values.

    For a time to event, each logit has a slope and an intercept.
    """

    slope: float | list[float] = 1.0
    intercept: float | list[float] = 0.0

    @classmethod
    def fit(cls, label: Array, logits: Array) -> Self:
        # Platt's softened targets keep the slope finite when validation is perfectly separated.
        target = np.where(label, (label.sum() + 1) / (label.sum() + 2), 1 / ((~label).sum() + 2))
        slope = max(_slope(target, logits), FLATTEST_SLOPE)
        return cls(slope, _intercept(target, slope * logits))

    @classmethod
    def of_target(cls, link: Link, targets: Array, logits: Array) -> Self:
        """For `logits` [samples, R]. A time to event is fitted by its likelihood, with one slope for each cause."""
        if not link.spec.horizons:
            return cls.fit(targets[:, 0] == 1, logits[:, 0])
        likelihood, slopes, intercepts = link.likelihood(targets), [], []
        for cause in range(link.causes):
            slope, own = _fit_hazard(likelihood, logits, cause)
            slopes += [slope] * len(own)
            intercepts += own
        return cls(slopes, intercepts)

    def scaled(self, logits: Array) -> Array:
        return logits.astype(np.float64) * self.slope + self.intercept

    def __call__(self, logits: Array) -> Array:
        """The probabilities of a yes-or-no outcome."""
        return expit(self.scaled(logits))


def _fit_hazard(likelihood: Likelihood, logits: Array, cause: int) -> tuple[float, list[float]]:
    """One cause's slope, and the intercept of each of its logits."""
    link = likelihood.link
    own, outcomes = (np.split(np.arange(count), link.causes)[cause] for count in link.basis.shape)
    # The regression has a row for each interval in which a sample is at risk.
    sample, interval = likelihood.weight[:, outcomes].nonzero()
    outcome = outcomes[interval]
    happened, weight = likelihood.happened[sample, outcome], likelihood.weight[sample, outcome]
    shifts = link.basis[own][:, outcome].T  # what each intercept adds there
    score, baseline = (logits[:, own][sample] * shifts).sum(1), link.baseline[outcome]

    design = np.column_stack([score - score.mean(), shifts])
    steeper = logistic_fit(happened, design, baseline + score, PULL_TO_UNCHANGED, weight)[0]
    slope = max(1 + float(steeper), FLATTEST_SLOPE)
    return slope, logistic_fit(happened, shifts, baseline + slope * score, PULL_TO_UNCHANGED, weight).tolist()


def calibration_measures(label: Array, probability: Array, weight: Array | float = 1.0) -> dict[str, float]:
    """The intercept is calibration in the large: the shift that fits best with the slope held at one.

    Here and below, `weight` is how many samples each stands for.
    """
    logits = log_odds(probability)
    return {
        "slope": _slope(label, logits, weight),
        "intercept": _intercept(label, logits, weight),
        "observed_over_expected": float((weight * label).sum() / (weight * expit(logits)).sum()),
        "error": calibration_error(label, probability, len(label), weight),
    }


def calibration_error(label: Array, probability: Array, samples: int, weight: Array | float = 1.0) -> float:
    """The mean gap between the observed rate and the risk, over the bins of `calibration_members`."""
    gaps = np.bincount(calibration_members(probability, None, samples), weight * (label - probability))
    return float(np.abs(gaps).sum() / (np.mean(weight) * len(label)))


def calibration_bins(
    label: Array, probability: Array, patient: Array | None = None, weight: Array | float = 1.0
) -> tuple[Array, Array, Array]:
    """Mean risk, observed rate and size of each of the bins of `calibration_members`."""
    member = calibration_members(probability, patient, len(label))
    sizes = np.bincount(member, np.broadcast_to(weight, label.shape))
    return np.bincount(member, weight * probability) / sizes, np.bincount(member, weight * label) / sizes, sizes


def calibration_members(probability: Array, patient: Array | None, samples: int) -> Array:
    """Each prediction's bin, of as many of about equal size as so many `samples` allow. Equal scores share a bin.

    Given each prediction's `patient`, numbered from zero, there are only so many bins that each has 11 patients.
    """
    rank = np.searchsorted(np.sort(probability), probability, "right") - 1
    for count in range(int(np.clip(samples // SAMPLES_PER_BIN, 1, MOST_BINS)), 0, -1):
        bins, member = np.unique(rank * count // len(probability), return_inverse=True)
        if patient is None or patients_by_level(member, patient, len(bins)).min() >= SMALLEST_GROUP:
            break
    return member


def _slope(target: Array, logits: Array, weight: Array | float = 1.0) -> float:
    return float(logistic_fit(target, np.stack([logits - logits.mean(), np.ones(len(logits))], 1), counts=weight)[0])


def _intercept(target: Array, logits: Array, weight: Array | float = 1.0) -> float:
    shift = logistic_fit(target, np.ones((len(logits), 1)), logits - logits.mean(), counts=weight)[0]
    return float(shift - logits.mean())
