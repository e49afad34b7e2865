"""Results by sex, by age band and by the source's groups."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.cohort.samples import Anchors
from mlrl.config import SMALLEST_GROUP
from mlrl.evaluation.intervals import RESAMPLES, Scores, metric_intervals
from mlrl.results import Subgroup
from mlrl.sources.records import Records

AGE_EDGES = {1: (45, 65, 80), 10: (40, 60, 80)}  # by the width of the source's own age bands, which they must not cut
COLUMNS = {"sex": "sex", "age_band": "age"}  # with the word that a group's name starts with
GROUP_PREFIX = "group_"  # of the other columns, so that no heading of the user's can take the place of ours
MOST_VALUES = 20


def group_columns(records: Records, anchors: Anchors) -> dict[str, pd.Series]:
    """The sex, the age band and the groups at each anchor."""
    edges, age = AGE_EDGES[records.metadata.age_band_years], anchors.age(records)
    bands = [f"under {edges[0]}", *(f"{low} to {high - 1}" for low, high in pairwise(edges)), f"{edges[-1]} and over"]
    band = pa.array(np.searchsorted(edges, age, "right"), mask=np.isnan(age))
    return {
        "sex": records.patients.sex[anchors.patient].text().to_pandas(),
        "age_band": pa.array(bands).take(band).to_pandas(),
        **{
            GROUP_PREFIX + name: column[anchors.visit].text().to_pandas()
            for name, column in records.visits.groups.items()
        },
    }


def subgroup_results(predictions: pd.DataFrame, threshold: Array | float, resamples: int = RESAMPLES) -> list[Subgroup]:
    """Each group's size, metrics and intervals. `threshold` may differ from row to row of `predictions`.

    A group of fewer than 11 patients is left out, and one with fewer than 11 of either outcome has no metrics.
    """
    patient = pd.factorize(predictions["patient_id"])[0]
    label, probability = predictions["label"].to_numpy(bool), predictions["probability"].to_numpy()
    thresholds = np.broadcast_to(threshold, len(label))
    groups = []
    for name, rows in _groups(predictions).items():
        scores = Scores(patient[rows], label[rows], probability[rows])
        if len(scores.patients) < SMALLEST_GROUP:
            continue
        group: Subgroup = {
            "group": name,
            "patients": len(scores.patients),
            "samples": len(rows),
            "test": None,
            "test_ci": None,
        }
        if scores.rarer_patients >= SMALLEST_GROUP:
            group["test"] = scores.observed(thresholds[rows])
            group["test_ci"] = metric_intervals(scores, thresholds[rows], resamples)
        groups.append(group)
    return groups


def _groups(predictions: pd.DataFrame) -> dict[str, Array]:
    groups: dict[str, Array] = {}
    further = {column: column.removeprefix(GROUP_PREFIX) for column in predictions if column.startswith(GROUP_PREFIX)}
    for column, word in (COLUMNS | further).items():
        rows = predictions.groupby(column).indices
        largest = sorted(rows, key=lambda value: -len(rows[value]))[:MOST_VALUES]
        in_order = sorted(largest, key=lambda value: (not value.startswith("under "), value))
        groups |= {f"{word}: {value}": rows[value] for value in in_order}
    return groups
