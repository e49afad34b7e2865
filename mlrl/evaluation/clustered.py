"""95% intervals by formula, which allow for a patient's samples being alike. They need no resampling.

Each variance is the sum over patients of their squared share in the estimate's error: the sandwich estimate.
A sample's `weight` is how many it stands for, and counts as given.
"""

import numpy as np
from scipy.special import expit, ndtri, stdtrit

from mlrl.arrays import Array
from mlrl.cohort.small_cells import patient_count, rarer_patients
from mlrl.evaluation.intervals import Estimate, wilson
from mlrl.evaluation.logistic import curvature, logistic_fit

Z = float(ndtri(0.975))


def share(chosen: Array, among: Array, patient: Array, weight: Array | float = 1.0) -> Estimate:
    """Of the samples in the mask `among`, which may not be empty, the share that are `chosen`.

    With one sample for each patient, its interval is Wilson's.
    """
    chosen, patient, weight = chosen[among], patient[among], np.broadcast_to(weight, among.shape)[among]
    value = float(np.average(chosen, weights=weight))
    variance = _variance(weight * (chosen - value) / weight.sum(), patient)
    size = min(value * (1 - value) / variance, len(chosen)) if variance > 1e-20 else patient_count(patient)
    return wilson(value, size, Z)


def mean(values: Array, patient: Array) -> Estimate:
    """Its interval is symmetric."""
    value = float(values.mean())
    reach = Z * float(np.sqrt(_variance((values - value) / len(values), patient)))
    return Estimate(value, value - reach, value + reach)


def auroc(label: Array, score: Array, patient: Array, weight: Array | float = 1.0) -> Estimate:
    """With DeLong's variance."""
    weight = np.broadcast_to(weight, label.shape)
    positives, negatives = weight[label] / weight[label].sum(), weight[~label] / weight[~label].sum()
    outranked = _share_below(score[label], score[~label], negatives)  # by each positive
    outranking = 1 - _share_below(score[~label], score[label], positives)  # each negative
    value, errors = float(np.clip(outranked @ positives, 0, 1)), np.empty(len(label))
    errors[label], errors[~label] = (outranked - value) * positives, (outranking - value) * negatives
    return ranking_estimate(value, errors, label, patient)


def ranking_estimate(value: float, errors: Array, label: Array, patient: Array) -> Estimate:
    """From each sample's share in the error. It has Wilson's form, so that the interval stays within 0 and 1."""
    variance, rarer = _variance(errors, patient), rarer_patients(label, patient)
    size = value * (1 - value) / variance if variance > 1e-20 else rarer
    return wilson(value, size, float(stdtrit(rarer - 1, 0.975)))


def ratio_of_sums(top: Array, bottom: Array, patient: Array) -> Estimate:
    """Its interval is symmetric on the log scale. Both sums must be positive."""
    value = float(top.sum() / bottom.sum())
    spread = float(np.exp(Z * np.sqrt(_variance(top / top.sum() - bottom / bottom.sum(), patient))))
    return Estimate(value, value / spread, value * spread)


def regression(
    label: Array, design: Array, patient: Array, at: Array, offset: Array | float = 0.0, weight: Array | float = 1.0
) -> Array:
    """[3, rows of `at`] the log-odds of a logistic regression there, with their low and high ends."""
    weights = logistic_fit(label, design, offset, counts=weight)
    fitted = expit(design @ weights + offset)
    gradients = np.column_stack([np.bincount(patient, column * weight * (label - fitted)) for column in design.T])
    errors = np.linalg.solve(curvature(design, fitted, counts=weight), gradients.T)  # [columns, patients]
    covariance = errors @ errors.T
    variance = ((at @ covariance) * at).sum(1)
    value, reach = at @ weights, Z * np.sqrt(variance.clip(min=0))
    return np.stack([value, value - reach, value + reach])


def _share_below(scores: Array, others: Array, shares: Array) -> Array:
    """For each score, the sum of the `shares` of those `others` that are lower. An equal one counts half."""
    order = np.argsort(others)
    so_far = np.append(0, np.cumsum(shares[order]))
    below, up_to = (so_far[np.searchsorted(others[order], scores, side)] for side in ("left", "right"))
    return (below + up_to) / 2


def _variance(errors: Array, patient: Array) -> float:
    by_patient = np.bincount(patient, errors)
    return float(by_patient @ by_patient)
