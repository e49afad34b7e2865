"""The final metrics, computed once from gathered float64 probabilities."""

import numpy as np
import torch
from torchmetrics.functional import classification

from mlrl.arrays import Array
from mlrl.errors import MlrlError
from mlrl.evaluation.intervals import Scores


def metrics(label: Array, probability: Array, threshold: float, weight: Array | float = 1.0) -> dict[str, float]:
    """A sample is flagged when its probability is at least the threshold. `weight` is how many each stands for."""
    # torchmetrics answers both of these cases with a plausible number.
    if not np.isfinite(probability).all():
        raise MlrlError("A score is not finite, so there is no result.")
    if label.all() or not label.any():
        raise MlrlError("Metrics need both positive and negative samples.")
    if np.any(weight != 1):  # which torchmetrics cannot take
        return Scores(np.arange(len(label)), label, probability, weight).observed(threshold)
    target, risk = torch.tensor(label, dtype=torch.long), torch.tensor(probability, dtype=torch.float64)
    flagged = (risk >= threshold).long()
    values = {
        "auroc": classification.binary_auroc(risk, target),
        "auprc": classification.binary_average_precision(risk, target),
        "accuracy": classification.binary_accuracy(flagged, target),
        "recall": classification.binary_recall(flagged, target),
        "precision": classification.binary_precision(flagged, target),
        "specificity": classification.binary_specificity(flagged, target),
        "f1": classification.binary_f1_score(flagged, target),
        "brier": (risk - target).square().mean(),
    }
    return {name: float(value) for name, value in values.items()}
