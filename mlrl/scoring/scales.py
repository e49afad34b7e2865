"""Telling a field in another unit from a field of sicker patients."""

import re

import numpy as np

from mlrl.arrays import Array
from mlrl.scoring.card import Scale
from mlrl.sources.lab_results import LARGEST

BODY_SIZE = r"(^|_)(weight|wt|height|ht)(_|$)"  # which no illness doubles, as pounds and centimetres do
NARROW = 5  # the most that a tightly regulated value's 99th percentile is over its first


def fit_scale(values: Array) -> Scale | None:
    """None for a field that is always zero."""
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return None
    lowest, low, *quartiles, high, highest = np.quantile(sizes, [0.001, 0.01, 0.25, 0.5, 0.75, 0.99, 0.999]).tolist()
    return scale_of(lowest, low, quartiles, high, highest, smallest=float(values.min()))


def fit_test_scale(values: Array) -> Scale | None:
    """Illness takes most tests very far, so a single result is wild only above a tightly regulated test's range."""
    scale = fit_scale(values)
    if scale is None:
        return None
    ceiling = max(scale.ceiling, 2 * float(values.max())) if scale.floor else LARGEST
    return scale.model_copy(update={"floor": None, "ceiling": ceiling})


def scale_of(lowest: float, low: float, quartiles: list[float], high: float, highest: float, smallest: float) -> Scale:
    """From the 0.1st, 1st, 99th and 99.9th percentile and the quartiles of the sizes, and the smallest signed value."""
    margin = float(np.clip((high / low) ** 2, 3, 10))  # the wider a field ranges, the further illness can take it
    floor = low / margin if smallest > 0 and high / low <= NARROW else 0.0
    return Scale.model_validate(
        {
            "quartiles": quartiles,
            "usual_range": (lowest, highest),
            "floor": floor if smallest >= 0 else None,
            "ceiling": max(high * margin, 2 * highest),
        }
    )


def is_rescaled(field: str, values: Array, scale: Scale) -> bool:
    """Whether many patients' values, none of them zero, are a multiple of the training values."""
    lower, _, upper = quartiles = np.quantile(np.abs(values), [0.25, 0.5, 0.75])
    moves = np.log(quartiles / scale.quartiles)
    factor = np.exp(abs(moves.mean()))
    lowest, highest = scale.usual_range
    out_of_range = lower > 1.5 * highest or upper < lowest / 1.5
    # A skewed field's range is too wide to leave. But a unit moves all quartiles alike, and illness does not.
    same_shape = np.ptp(moves) < max(np.log(1.5), 0.3 * np.log(scale.quartiles[2] / scale.quartiles[0]))
    return bool(
        (factor >= 2 and out_of_range)
        or (factor >= 8 and same_shape)
        or (factor >= 1.8 and re.search(BODY_SIZE, field))
    )


def is_wild(values: Array, scale: Scale) -> Array:
    """Which values no illness explains. Each is judged alone, whoever else is scored."""
    return (np.abs(values) > scale.ceiling) | (values < (-np.inf if scale.floor is None else scale.floor))
