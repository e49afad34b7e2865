"""Everything that is reported about one set of test predictions."""

from typing import Any

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.cohort import SMOKE_TEST_PATIENTS
from mlrl.cohort.tasks import Task
from mlrl.evaluation.calibration import calibration_measures
from mlrl.evaluation.curves import curves
from mlrl.evaluation.intervals import Scores, metric_intervals
from mlrl.evaluation.metrics import metrics
from mlrl.sources.records import Records

SMALLEST_GROUP = 11
AGE_BANDS = {"under 45": (-np.inf, 45), "45 to 64": (45, 65), "65 to 79": (65, 80), "80 and over": (80, np.inf)}


def assess(
    records: Records, task: Task, last: Array, label: Array, probability: Array, threshold: float, smoke_test: bool
) -> dict[str, Any]:
    """The test part of result.json, for the samples that end at the visits `last`."""
    patient = records.visits.patient[last]

    def measure(rows: Array) -> tuple[dict[str, float] | None, dict[str, list[float]] | None]:
        if label[rows].all() or not label[rows].any():
            return None, None
        scores = Scores(patient[rows], label[rows], probability[rows])
        enough = not smoke_test and scores.rarer_patients >= SMOKE_TEST_PATIENTS
        return metrics(label[rows], probability[rows], threshold), metric_intervals(
            scores, threshold
        ) if enough else None

    groups = []
    for name, rows in _groups(records, last).items():
        if (size := len(np.unique(patient[rows]))) >= SMALLEST_GROUP:
            values, intervals = measure(rows)
            groups.append(
                {"group": name, "patients": size, "samples": int(rows.sum()), "test": values, "test_ci": intervals}
            )
    values, intervals = measure(np.ones(len(last), bool))
    return {
        "test": values,
        "test_ci": intervals,
        "test_prevalence": float(label.mean()),
        "test_calibration": calibration_measures(label, probability),
        "test_curves": curves(label, probability, task.covers_every_discharge),
        "subgroups": groups,
    }


def _groups(records: Records, last: Array) -> dict[str, Array]:
    sex, age = records.patients.sex[records.visits.patient[last]], records.visits.age[last]
    by_sex = {f"sex: {value}": sex.among([value]) for value in sorted(sex.values.to_pylist())[:20]}
    return by_sex | {f"age: {band}": (low <= age) & (age < high) for band, (low, high) in AGE_BANDS.items()}
