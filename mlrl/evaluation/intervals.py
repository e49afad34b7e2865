"""95% intervals from resampling patients, each with all of their samples."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from mlrl.arrays import Array
from mlrl.cohort.small_cells import rarer_patients

RESAMPLES = 1000
WEIGHTS_AT_ONCE = 4_000_000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Scores:
    """One set of predictions, arranged so that a resample's metrics are a few sums weighted by patient."""

    def __init__(self, patient: Array, label: Array, probability: Array, weight: Array | float = 1.0) -> None:
        """`weight` is how many samples each stands for."""
        self._weight = np.broadcast_to(weight, label.shape)
        self.patients, self._owner = np.unique(patient, return_inverse=True)
        self._label, self._probability = label, probability
        self.rarer_patients = rarer_patients(label, self._owner)
        # Ranking needs only where a negative stands among the positives' distinct scores: below, level or above.
        levels = np.unique(probability[label])
        place = np.searchsorted(levels, probability, "left") + np.searchsorted(levels, probability, "right")
        self._positives = self._counter(place[label] // 2, label, len(levels))
        self._negatives = self._counter(place[~label], ~label, 2 * len(levels) + 1)

    def _counter(self, bins: Array, chosen: Array, size: int) -> sparse.csr_matrix:
        return sparse.csr_matrix(
            (self._weight[chosen].astype(np.float32), (bins, self._owner[chosen])), shape=(size, len(self.patients))
        )

    def ranking(self, weights: Array) -> dict[str, Array]:
        """`weights` is [self.patients, resamples]."""
        positives, negatives = (self._positives @ weights).astype(float), (self._negatives @ weights).astype(float)
        up_to = np.cumsum(negatives, 0)
        below, total = up_to[:-1:2], positives.sum(0)
        hits = total - np.cumsum(positives, 0) + positives
        return {
            "auroc": _ratio((positives * (below + negatives[1::2] / 2)).sum(0), total * up_to[-1], np.nan),
            "auprc": _ratio((positives * _ratio(hits, hits + up_to[-1] - below, 0)).sum(0), total, np.nan),
        }

    def observed(self, threshold: Array | float) -> dict[str, float]:
        """The metrics of the predictions themselves."""
        once_each = np.ones((len(self.patients), 1), np.float32)
        return {name: float(value) for name, (value,) in self.all_metrics(once_each, threshold).items()}

    def all_metrics(self, weights: Array, threshold: Array | float) -> dict[str, Array]:
        label, flagged = self._label, self._probability >= threshold
        terms = (
            label & flagged,
            ~label & flagged,
            label & ~flagged,
            ~label & ~flagged,
            (self._probability - label) ** 2,
        )
        by_patient = np.stack([np.bincount(self._owner, term * self._weight) for term in terms]).astype(np.float32)
        hits, false_alarms, misses, passes, squared_error = (by_patient @ weights).astype(float)
        samples = hits + false_alarms + misses + passes
        return self.ranking(weights) | {
            "accuracy": (hits + passes) / samples,
            "recall": _ratio(hits, hits + misses, np.nan),
            "precision": _ratio(hits, hits + false_alarms, 0),
            "specificity": _ratio(passes, passes + false_alarms, np.nan),
            "f1": _ratio(2 * hits, 2 * hits + false_alarms + misses, 0),
            "brier": squared_error / samples,
        }


def metric_intervals(scores: Scores, threshold: Array | float, resamples: int = RESAMPLES) -> dict[str, list[float]]:
    """Wilson's interval, at the sample size that gives the resamples' variance."""
    count = len(scores.patients)
    draws = [scores.all_metrics(weights, threshold) for weights in patient_resamples(count, resamples)]
    quantile = stdtrit(scores.rarer_patients - 1, 0.975)
    intervals = {}
    for name, value in scores.observed(threshold).items():
        variance = np.nanvar(np.concatenate([part[name] for part in draws]), ddof=1)
        size = value * (1 - value) / variance if variance > 0 and 0 < value < 1 else scores.rarer_patients
        intervals[name] = list(wilson(value, size, quantile)[1:])
    return intervals


def wilson(value: float, size: float, quantile: float) -> Estimate:
    """A share of so many independent samples, with an interval that stays within 0 and 1."""
    pull = quantile**2 / size
    reach = np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    low, high = (float(np.clip((value + pull / 2 + sign * reach) / (1 + pull), 0, 1)) for sign in (-1, 1))
    return Estimate(value, low, high)


class JointAuroc:
    """The AUROC of many runs under the same resamples of patients, whom the runs number alike from zero."""

    def __init__(self, runs: Sequence[Scores], resamples: int = RESAMPLES) -> None:
        self._runs = runs
        self._observed = np.array(
            [run.ranking(np.ones((len(run.patients), 1), np.float32))["auroc"][0] for run in runs]
        )
        patients = max(int(run.patients[-1]) for run in runs) + 1
        parts = [
            [run.ranking(weights[run.patients])["auroc"] for run in runs]
            for weights in patient_resamples(patients, resamples)
        ]
        self._draws: Array = np.concatenate(parts, 1)

    def mean(self, folds: Mapping[str, list[int]], minus: Mapping[str, list[int]] | None = None) -> Estimate:
        """The mean over folds of the mean over each fold's runs (its seeds), less that of `minus` in the same folds.

        Resampling a fold's k seeds has the exact variance s^2 / k. What the patients' resamples already show of the
        seeds' disagreement is taken off, and the rest is added to theirs. With so few seeds s^2 is itself uncertain,
        so the quantile is Student's, with Satterthwaite's degrees of freedom.
        """
        weights, between_seeds, counted_twice, uncertainty = np.zeros(len(self._runs)), 0.0, 0.0, 0.0
        for fold in folds:
            for sign, runs in [(1, folds[fold])] + ([(-1, minus[fold])] if minus else []):
                weights[runs] += sign / (len(runs) * len(folds))
                if len(runs) > 1:
                    share, deviations = 1 / (len(runs) * len(folds) ** 2), self._draws[runs].T - self._observed[runs]
                    variance = share * self._observed[runs].var(ddof=1)
                    between_seeds += variance
                    counted_twice += share * np.nanmean(deviations.var(1, ddof=1))
                    uncertainty += variance**2 / (len(runs) - 1)
        used, value = weights != 0, float(weights @ self._observed)
        between_patients = np.nanvar(weights[used] @ self._draws[used], ddof=1)
        uncertainty += between_patients**2 / (sum(self._runs[runs[0]].rarer_patients for runs in folds.values()) - 1)
        total = between_patients + max(between_seeds - counted_twice, 0)
        if total < 1e-20:
            return Estimate(value, value, value)
        reach = float(stdtrit((between_patients + between_seeds) ** 2 / uncertainty, 0.975) * np.sqrt(total))
        return Estimate(value, value - reach, value + reach)


def patient_resamples(patients: int, resamples: int = RESAMPLES) -> Iterator[Array]:
    """How often each patient is drawn: [patients, some resamples], a bounded number at a time."""
    rng = np.random.default_rng(0)
    step = max(WEIGHTS_AT_ONCE // patients, 1)
    for done in range(0, resamples, step):
        draws = rng.integers(0, patients, (min(step, resamples - done), patients), np.int32)
        yield np.array([np.bincount(draw, minlength=patients) for draw in draws], np.float32).T.copy()


def _ratio(top: Array, bottom: Array, undefined: float) -> Array:
    return np.divide(top, bottom, out=np.full(top.shape, undefined, float), where=bottom > 0)
