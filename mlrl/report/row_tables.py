"""The tables that go into the detail of each row: calibration, thresholds, groups, predictors and members."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mlrl.evaluation.calibration import calibration_error
from mlrl.evaluation.intervals import Estimate
from mlrl.evaluation.subgroups import AT_THRESHOLD, GroupResult
from mlrl.report.answer import threshold_text
from mlrl.report.rows import Row, grouped
from mlrl.report.text import NOTHING, estimate_text

CALIBRATION = {"observed_over_expected": "Observed / expected", "slope": "Slope", "intercept": "Intercept"}
SHARES = {
    "flagged": "Flagged",
    "recall": "Sensitivity",
    "specificity": "Specificity",
    "precision": "PPV",
    "npv": "NPV",
}
PREDICTORS_SHOWN = 15
TRENDS = {1: "higher values raise the risk", -1: "higher values lower the risk", 0: "varies by patient"}


def calibration_table(rows: Sequence[Row]) -> pd.DataFrame:
    def cells(row: Row) -> dict[str, str]:
        error = calibration_error(row.tested.label, row.tested.probability, len(row.tested.once), row.tested.weight)
        measures = {heading: estimate_text(row.calibration.get(name), ".2f") for name, heading in CALIBRATION.items()}
        return {"Model": row.label, **measures, "Mean error": f"{error:.3f}"}

    return pd.DataFrame(map(cells, rows))


def threshold_table(rows: Sequence[Row], lead: Row) -> pd.DataFrame:
    """Each row at its own threshold, and the leading one at the usual ones too."""

    def cells(row: Row, name: str, threshold: Any) -> dict[str, str]:
        shares = row.tested.at_threshold(threshold)
        texts = {heading: estimate_text(shares[key], ".1%") for key, heading in SHARES.items()}
        return {"Model": row.label, "Threshold": name, **texts, "Needed to evaluate": _per_event(shares["precision"])}

    own = [cells(row, f"own: {threshold_text(row)}", row.tested.threshold) for row in rows]
    usual = [cells(lead, f"{100 * threshold:g}%", threshold) for threshold in lead.tested.usual_thresholds()]
    return pd.DataFrame([*own, *usual])


def _per_event(precision: Estimate | None) -> str:
    if precision is None or not precision.value:
        return NOTHING
    return estimate_text(Estimate(1 / precision.value, 1 / precision.high, 1 / precision.low), ".1f")


def group_numbers(by_model: Mapping[str, list[GroupResult]]) -> pd.DataFrame:
    """groups.csv, in which a hidden cell is empty."""
    records = []
    for model, results in by_model.items():
        for result in results:
            record: dict[str, Any] = {"model": model, "group": result.group, "value": result.value}
            record |= {"patients": result.patients, "samples": result.samples, "positives": result.positives}
            for name in ("auroc", *CALIBRATION, *AT_THRESHOLD):
                value, low, high = result.estimates.get(name, [math.nan] * 3)
                record |= {name: value, f"{name}_low": low, f"{name}_high": high}
            records.append(record)
    counts = dict.fromkeys(["patients", "samples", "positives"], "Int64")
    return pd.DataFrame(records).astype(counts) if records else pd.DataFrame()


def group_table(groups: list[GroupResult]) -> pd.DataFrame:
    """A row of the table with only a name is a heading."""
    records: list[dict[str, str]] = []
    for results in grouped(groups, lambda result: result.group):
        records.append({"Group": results[0].group.replace("_", " ").capitalize()})
        for result in results:
            counts = {"Patients": result.patients, "Events": result.positives}
            record = {"Group": result.value} | {name: NOTHING if n is None else f"{n:,}" for name, n in counts.items()}
            record["AUROC"] = estimate_text(result.estimates.get("auroc"))
            for name in ("observed_over_expected", "slope"):
                record[CALIBRATION[name]] = estimate_text(result.estimates.get(name), ".2f")
            for name in ("recall", "precision"):
                record[SHARES[name]] = estimate_text(result.estimates.get(name), ".0%")
            records.append(record)
    return pd.DataFrame(records).fillna("")


def predictor_table(row: Row) -> pd.DataFrame:
    """Averaged over the row's runs. A predictor that a run does not list counts as zero there."""
    listed = pd.DataFrame(entry for run in row.runs for entry in run.result.get("predictors", []))
    if not len(listed):
        return listed
    means = (
        listed.astype({"log_odds": float})
        .groupby("predictor")
        .agg(
            name=("name", "first"), total=("importance", "sum"), log_odds=("log_odds", "mean"), trend=("trend", "mean")
        )
    )
    return pd.DataFrame(
        {
            "Predictor": predictor.name,
            "Effect": TRENDS[round(predictor.trend)] if math.isnan(predictor.log_odds) else _odds(predictor.log_odds),
            "Importance": f"{100 * predictor.total / len(row.runs):.2f}",
        }
        for predictor in means.nlargest(PREDICTORS_SHOWN, "total").itertuples()
    )


def _odds(log_odds: float) -> str:
    return f"{'raises' if log_odds > 0 else 'lowers'} the odds {math.exp(abs(log_odds)):.2f}-fold"


def member_table(rows: Sequence[Row]) -> pd.DataFrame:
    """The members of each ensemble, averaged over its runs."""
    records = []
    for row in rows:
        members = pd.DataFrame(member for run in row.runs for member in run.result.get("members", []))
        for name, own in members.groupby("member", sort=False) if len(members) else []:
            figures = {"Weight": f"{own['weight'].mean():.2f}", "Out-of-fold AUROC": f"{own['auroc'].mean():.3f}"}
            records.append({"Model": row.label, "Member": name, **figures})
    return pd.DataFrame(records)
