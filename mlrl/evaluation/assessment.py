"""Everything that is reported about one set of risks. A yes-or-no outcome is one horizon with nobody censored."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mlrl.arrays import Array
from mlrl.cohort.cohort import SMOKE_TEST_PATIENTS
from mlrl.cohort.groups import group_columns
from mlrl.cohort.samples import Samples, identify
from mlrl.cohort.splits import SPLIT_NAMES
from mlrl.cohort.task import Task
from mlrl.cohort.time_to_event import ENDINGS
from mlrl.evaluation.calibration import calibration_measures
from mlrl.evaluation.censoring import concordance, known_outcomes
from mlrl.evaluation.curves import curves
from mlrl.evaluation.intervals import Estimate, Scores, metric_intervals
from mlrl.evaluation.metrics import metrics
from mlrl.evaluation.subgroups import subgroup_results
from mlrl.evaluation.tested import Tested, at_horizon, known_at_horizon
from mlrl.results import Assessment, Intervals, Metrics
from mlrl.sources.records import Records


def predictions_table(
    records: Records, samples: Samples, risks: Array, split: int, horizons: list[int]
) -> pd.DataFrame:
    """The rows of predictions.parquet, from `risks` [samples, any]. With horizons, a sample has a row for each."""
    table = identify(records, samples.visit).assign(
        split=SPLIT_NAMES[split],
        label=samples.label.astype(np.int8),
        probability=risks[:, -1],
        **group_columns(records, samples),
        time=samples.time,
    )
    if not horizons:
        return table
    label, weight = (
        np.column_stack(part).ravel() for part in zip(*known_outcomes(samples.targets, horizons), strict=True)
    )
    table = table.assign(horizon=0, **samples.target_columns()).take(np.arange(len(table)).repeat(len(horizons)))
    return table.reset_index(drop=True).assign(
        label=pd.arrays.IntegerArray(label.astype(np.int8), weight == 0),
        probability=risks.ravel(),
        horizon=np.tile(horizons, len(samples)),
        weight=weight,
    )


def summary(predictions: pd.DataFrame, thresholds: Sequence[float]) -> Metrics:
    """The metrics of a `predictions_table`. With horizons they are the last one's, and `horizons` has each one's."""
    return _metrics(_by_horizon(predictions, thresholds), _concordance(predictions))


def _metrics(by_horizon: dict[str, Tested], ordered: Estimate | None) -> Metrics:
    each = {
        horizon: metrics(one.label, one.probability, one.threshold[0], one.weight)
        for horizon, one in by_horizon.items()
    }
    *_, last = each.values()
    if ordered is None:
        return last
    return last | {
        "concordance": ordered.value,
        "horizons": {horizon: each[horizon] | _calibration(one) for horizon, one in by_horizon.items()},
    }


def assess(predictions: pd.DataFrame, task: Task, thresholds: Sequence[float], smoke_test: bool) -> Assessment:
    """The test part of result.json, from a `predictions_table`."""
    by_horizon, ordered = _by_horizon(predictions, thresholds), _concordance(predictions)
    *_, tested = by_horizon.values()
    label, probability, weight = tested.label, tested.probability, tested.weight
    return {
        "test": _metrics(by_horizon, ordered),
        "test_ci": None if smoke_test else _intervals(by_horizon, ordered),
        "test_prevalence": tested.rate,
        "test_calibration": calibration_measures(label, probability, weight),
        # With a handful of one outcome, the steps of a net benefit curve are those patients' own risks.
        "test_curves": curves(label, probability, task.has_net_benefit and not smoke_test, tested.patient, weight),
        "subgroups": subgroup_results(known_at_horizon(predictions), thresholds[-1]),
    }


def _by_horizon(predictions: pd.DataFrame, thresholds: Sequence[float]) -> dict[str, Tested]:
    horizons = predictions["horizon"].unique().tolist() if "horizon" in predictions else [None]
    return {
        str(horizon): Tested.of(known_at_horizon(predictions, horizon).assign(threshold=threshold, repeat=0))
        for horizon, threshold in zip(horizons, thresholds, strict=True)
    }


def _calibration(tested: Tested) -> Metrics:
    measures = calibration_measures(tested.label, tested.probability, tested.weight)
    return measures | {"prevalence": tested.rate, "threshold": float(tested.threshold[0])}


def _intervals(by_horizon: dict[str, Tested], ordered: Estimate | None) -> Intervals:
    """In the shape of `summary`. A horizon with too few patients of one outcome has None."""
    each = {
        horizon: metric_intervals(Scores(one.patient, one.label, one.probability, one.weight), one.threshold)
        for horizon, one in by_horizon.items()
        if one.rarer_patients >= SMOKE_TEST_PATIENTS
    }
    *_, last = each.values()
    if ordered is None:
        return last
    of_calibration = {
        horizon: {name: [low, high] for name, (_, low, high) in by_horizon[horizon].calibration().items()}
        for horizon in each
    }
    return last | {
        "concordance": [ordered.low, ordered.high],
        "horizons": dict.fromkeys(by_horizon) | {horizon: each[horizon] | of_calibration[horizon] for horizon in each},
    }


def _concordance(predictions: pd.DataFrame) -> Estimate | None:
    """Of the risks at the last horizon. None with no horizons."""
    if "horizon" not in predictions:
        return None
    last = at_horizon(predictions)
    ending, patient = pd.Index(ENDINGS).get_indexer(last["ending"]), pd.factorize(last["patient_id"])[0]
    return concordance(last["followed_days"].to_numpy(), ending, last["probability"].to_numpy(), patient)
