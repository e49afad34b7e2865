"""The decision threshold, chosen on validation."""

import re
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator

from mlrl.arrays import Array

RULE = re.compile(r"prevalence|(sensitivity:)?(0?\.\d*[1-9]\d*|\d(\.\d+)?e-\d+)|sensitivity:1(\.0)?")


def _checked(rule: object) -> str:
    if not RULE.fullmatch(str(rule)):
        raise ValueError("use prevalence, a risk between 0 and 1 such as 0.2, or a target such as sensitivity:0.8")
    return str(rule)


ThresholdRule = Annotated[str, BeforeValidator(_checked)]


def fixed_threshold(rule: str) -> float:
    """For when there is nothing to choose one on: the rule's own risk, or else one half."""
    return float(rule) if rule[0] in "0123456789." else 0.5


def choose_threshold(rule: str, label: Array, probability: Array, weight: Array | float = 1.0) -> float:
    """The lowest probability that is flagged. `label` must have a positive. `weight` is how many each stands for."""
    weight = np.broadcast_to(weight, label.shape)
    if rule == "prevalence":
        flagged = round(float(np.average(label, weights=weight)) * len(label))
        return float(np.sort(probability)[-max(flagged, 1)])
    if rule.startswith("sensitivity:"):
        order = np.argsort(-probability[label])
        found = np.cumsum(weight[label][order])
        needed = float(rule.partition(":")[2]) * found[-1] - 1e-9
        return float(probability[label][order][np.searchsorted(found, needed)])
    return float(rule)
