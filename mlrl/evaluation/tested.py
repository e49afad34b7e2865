"""Test predictions as arrays, and what follows from them for calibration and for thresholds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from mlrl.arrays import Array
from mlrl.cohort.small_cells import coarse_cuts, patient_count, rarer_patients
from mlrl.config import SMALLEST_GROUP
from mlrl.evaluation import clustered
from mlrl.evaluation.calibration import calibration_members
from mlrl.evaluation.intervals import Estimate
from mlrl.evaluation.logistic import log_odds, natural_spline
from mlrl.sources.rows import Rows

USUAL_THRESHOLDS = np.array([0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9])
AXIS_ENDS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1])
CURVE_POINTS, HISTOGRAM_BARS = 200, 40
EVENTS_FOR_FOUR_KNOTS = 100


class CalibrationPlot(NamedTuple):
    """No part of it rests on fewer than 11 patients."""

    end: float  # of the axis of risk
    points: Array  # [4, bins] mean risk, and observed rate with its low and high end
    curve: Array  # [4, grid] the same
    edges: Array  # of the histogram's bars; the last bar also holds the risks beyond `end`
    shares: Array  # of the samples in each bar


def weights_in(table: pd.DataFrame) -> Array | float:
    """Of rows of predictions.parquet."""
    return table["weight"].to_numpy() if "weight" in table else 1.0


def at_horizon(table: pd.DataFrame, horizon: int | None = None) -> pd.DataFrame:
    """The rows of predictions.parquet at this horizon, or else at the last. With no horizons, all."""
    return table[table["horizon"] == (horizon or table["horizon"].max())] if "horizon" in table else table


def known_at_horizon(table: pd.DataFrame, horizon: int | None = None) -> pd.DataFrame:
    """Those of them whose label is known."""
    rows = at_horizon(table, horizon)
    return rows[rows["weight"] > 0] if "weight" in rows else rows


@dataclass(frozen=True)
class Tested(Rows):
    """A row for each prediction. Where several seeds have scored a sample, it has a row for each."""

    patient: Array  # numbered from zero
    label: Array
    probability: Array
    threshold: Array
    repeat: Array  # which seed; each has scored every sample
    weight: Array | float = 1.0  # how many samples it stands for, where others were censored

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        """From the columns of predictions.parquet, with a `threshold` and a `repeat`."""
        numbers = {name: table[name].to_numpy() for name in ("probability", "threshold", "repeat")}
        return cls(
            pd.factorize(table["patient_id"])[0], table["label"].to_numpy(bool), **numbers, weight=weights_in(table)
        )

    @property
    def once(self) -> Self:
        """Each sample once, for counting."""
        return self.only(self.repeat == 0)

    @property
    def rarer_patients(self) -> int:
        return rarer_patients(self.label, self.patient)

    @property
    def rate(self) -> float:
        """Of the outcome, allowing for the censored."""
        return float((self.weight * self.label).mean() / np.mean(self.weight))

    @property
    def outcomes_overlap(self) -> bool:
        """Unless their risks overlap, a regression of the outcome on the risk has no finite slope."""
        positive, negative = self.probability[self.label], self.probability[~self.label]
        return bool(positive.min() < negative.max() and negative.min() < positive.max())

    def auroc(self) -> Estimate:
        """The mean over seeds."""
        seeds = (self.only(self.repeat == repeat) for repeat in np.unique(self.repeat))
        estimates = [clustered.auroc(seed.label, seed.probability, seed.patient, seed.weight) for seed in seeds]
        return Estimate(*np.mean(estimates, 0).tolist())

    def calibration(self) -> dict[str, Estimate]:
        """As `calibration_measures`, with intervals. The slope is absent if there is none."""
        logits, ones = log_odds(self.probability), np.ones(len(self))
        line, centre = np.column_stack([logits - logits.mean(), ones]), logits.mean()
        slope = clustered.regression(self.label, line, self.patient, at=np.array([[1.0, 0.0]]), weight=self.weight)
        shift = clustered.regression(
            self.label, ones[:, None], self.patient, np.ones((1, 1)), logits - centre, self.weight
        )
        return {
            "observed_over_expected": clustered.ratio_of_sums(
                self.weight * self.label, self.weight * expit(logits), self.patient
            ),
            **({"slope": Estimate(*slope[:, 0].tolist())} if self.outcomes_overlap else {}),
            "intercept": Estimate(*(shift[:, 0] - centre).tolist()),
        }

    def at_threshold(self, threshold: Array | float) -> dict[str, Estimate | None]:
        """What happens if the risks from this one up are flagged. A share of fewer than 11 patients is None."""
        flagged, label = self.probability >= threshold, self.label
        shares = {
            "flagged": (flagged, np.ones_like(label)),
            "recall": (flagged, label),
            "specificity": (~flagged, ~label),
            "precision": (label, flagged),
            "npv": (~label, ~flagged),
        }
        return {
            name: clustered.share(chosen, among, self.patient, self.weight)
            if patient_count(self.patient[among]) >= SMALLEST_GROUP
            else None
            for name, (chosen, among) in shares.items()
        }

    def usual_thresholds(self) -> list[float]:
        """Those with 11 patients or more on either side, and between each and the next or the model's own."""
        flagged = self.probability >= self.threshold

        def differing(threshold: float) -> int:
            return patient_count(self.patient[(self.probability >= threshold) != flagged])

        cuts = coarse_cuts(USUAL_THRESHOLDS, self.probability, self.patient).tolist()
        return [cut for cut in cuts if differing(cut) >= SMALLEST_GROUP]

    def calibration_plot(self) -> CalibrationPlot:
        low, high = self._usual_range()
        end = float(AXIS_ENDS[np.searchsorted(AXIS_ENDS, high)])
        grid = np.linspace(0, end, CURVE_POINTS + 1)[1:]
        cuts = coarse_cuts(np.linspace(0, end, HISTOGRAM_BARS + 1)[1:-1], self.probability, self.patient)
        bar = np.searchsorted(cuts, self.probability, "right")
        shares = np.bincount(bar, minlength=len(cuts) + 1) / len(self)
        curve = self.smooth_curve(grid[(grid >= low) & (grid <= high) & self.outcomes_overlap])
        return CalibrationPlot(end, self._binned(), curve, np.array([0, *cuts, end]), shares)

    def smooth_curve(self, risks: Array) -> Array:
        """[4, risks] these risks, and the rate there with its interval, from a spline of the log-odds."""
        logits = log_odds(self.probability)
        ranks = [0.05, 0.35, 0.65, 0.95] if self.rarer_patients >= EVENTS_FOR_FOUR_KNOTS else [0.1, 0.5, 0.9]
        knots = np.unique(np.quantile(logits, ranks, method="lower"))

        def design(values: Array) -> Array:
            return np.column_stack([natural_spline(values, knots), np.ones(len(values))])

        fitted = clustered.regression(
            self.label, design(logits), self.patient, at=design(log_odds(risks)), weight=self.weight
        )
        return np.vstack([risks, expit(fitted)])

    def _binned(self) -> Array:
        member = calibration_members(self.probability, self.patient, len(self.once))
        points = []
        for number in range(member.max() + 1):
            own = member == number
            risk, rate = (clustered.share(of, own, self.patient, self.weight) for of in (self.probability, self.label))
            points.append([risk.value, *rate])
        return np.array(points).T

    def _usual_range(self) -> tuple[float, float]:
        """The risks that 11 patients reach, at either end."""
        by_patient = pd.Series(self.probability).groupby(self.patient)
        lowest, highest = by_patient.min().nsmallest(SMALLEST_GROUP), by_patient.max().nlargest(SMALLEST_GROUP)
        return lowest.max(), highest.min()
