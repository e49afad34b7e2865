"""Curves on fixed grids, so that no point of them belongs to one patient."""

import numpy as np

from mlrl.arrays import Array
from mlrl.evaluation.calibration import calibration_bins

GRID = np.linspace(0, 1, 101)
AXES = {
    "roc": ("false_positive_rate", "true_positive_rate"),
    "precision_recall": ("recall", "precision"),
    "calibration": ("predicted_risk", "observed_rate"),
    "net_benefit": ("risk_threshold", "net_benefit"),
}
Curve = dict[str, list[float]]


def curves(
    label: Array, probability: Array, net_benefit: bool, patient: Array | None = None, weight: Array | float = 1.0
) -> dict[str, Curve]:
    """The binned points of each curve, by its name and then by axis."""
    order = np.argsort(-probability, kind="stable")
    ends = np.flatnonzero(np.diff(probability[order], append=-1))
    # Among the first so many samples, by falling risk.
    positives, negatives = (np.append(0, np.cumsum((weight * kind)[order])) for kind in (label, ~label))
    hits, alarms = positives[ends + 1], negatives[ends + 1]
    recall, false_alarms = hits / positives[-1], alarms / negatives[-1]
    expected, observed, _ = calibration_bins(label, probability, patient, weight)
    points = {
        "roc": (GRID, np.interp(GRID, np.append(0, false_alarms), np.append(0, recall))),
        "precision_recall": (GRID[1:], (hits / (hits + alarms))[np.searchsorted(recall, GRID[1:] - 1e-12)]),
        "calibration": (expected, observed),
    }
    if net_benefit:
        risks = GRID[1:51]
        flagged = np.searchsorted(-probability[order], -risks, "right")
        benefit = positives[flagged] - negatives[flagged] * risks / (1 - risks)
        points["net_benefit"] = (risks, benefit / (positives[-1] + negatives[-1]))
    return {
        name: {axis: values.round(4).tolist() for axis, values in zip(AXES[name], curve, strict=True)}
        for name, curve in points.items()
    }
