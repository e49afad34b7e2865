"""The table of a model before and after its update."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mlrl.evaluation import clustered
from mlrl.evaluation.intervals import Estimate
from mlrl.report.row_tables import CALIBRATION
from mlrl.report.rows import Row
from mlrl.report.text import estimate_text


def update_table(rows: Sequence[Row]) -> pd.DataFrame:
    """Three lines for each row that started from a saved model: before, after, and their paired difference."""
    records = []
    for row in rows:
        if row.before:
            gains = {"AUROC": row.gain, "Brier": brier_difference(row, row.before)}
            difference = {heading: estimate_text(gain, "+.4f") for heading, gain in gains.items()}
            records += [_cells(row.before), _cells(row), {"Model": "Difference", **difference}]
    return pd.DataFrame(records).fillna("")


def _cells(row: Row) -> dict[str, str]:
    calibration = {heading: estimate_text(row.calibration.get(name), ".2f") for name, heading in CALIBRATION.items()}
    return {"Model": row.label, "AUROC": estimate_text(row.auroc), "Brier": f"{row.mean('brier'):.4f}", **calibration}


def brier_difference(row: Row, other: Row) -> Estimate:
    """Over the samples that both have tested, each with its mean over seeds."""
    gaps = (_squared_errors(row) - _squared_errors(other)).dropna()
    return clustered.mean(gaps.to_numpy(), pd.factorize(gaps.index.get_level_values("patient_id"))[0])


def _squared_errors(row: Row) -> pd.Series:
    """By sample, under weights with a mean of one."""
    tested = row.tested
    errors = pd.Series((tested.probability - tested.label) ** 2 * tested.weight / np.mean(tested.weight))
    return row.by_sample(errors)
