"""The decision threshold, chosen on validation."""

import math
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


def choose_threshold(rule: str, label: Array, probability: Array) -> float:
    """The lowest probability that is flagged. `label` must have a positive."""
    if rule == "prevalence":
        return float(np.sort(probability)[-label.sum()])
    if rule.startswith("sensitivity:"):
        needed = math.ceil(float(rule.partition(":")[2]) * label.sum() - 1e-9)
        return float(np.sort(probability[label])[-max(needed, 1)])
    return float(rule)
