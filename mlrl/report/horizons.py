"""The tables of a time to event: each horizon's figures, and what was observed in each risk group."""

import numpy as np
import pandas as pd

from mlrl.arrays import Array
from mlrl.cohort.small_cells import patient_count, patients_by_level
from mlrl.cohort.time_to_event import ENDINGS, OUTCOME
from mlrl.config import SMALLEST_GROUP
from mlrl.evaluation import clustered
from mlrl.evaluation.censoring import weighted_status
from mlrl.evaluation.intervals import Estimate
from mlrl.evaluation.tested import at_horizon
from mlrl.report import tables
from mlrl.report.comparison import Comparison, compare
from mlrl.report.row_tables import CALIBRATION
from mlrl.report.rows import Row
from mlrl.report.text import estimate_text

WHICH_ONE = (
    "Unless a figure names another horizon, it is at {} days. Samples whose outcome by then is known are weighted to "
    "stand for the censored too."
)
RISK_GROUPS = (("lowest quarter", "second quarter", "third quarter", "highest quarter"), ("lower half", "upper half"))
CURVE_POINTS, PATIENTS_FOR_A_CURVE = 40, 50


def comparisons_by_horizon(comparison: Comparison) -> dict[int, Comparison]:
    """The same rows, as if each horizon were the only one."""
    runs = [run for row in comparison.rows for run in row.runs]
    reference = next((row.reference.first["model"] for row in comparison.rows if row.reference), None)
    *earlier, last = comparison.lead.horizons
    return {horizon: compare([run.at(horizon) for run in runs], reference)[0] for horizon in earlier} | {
        last: comparison
    }


def performance_table(by_horizon: dict[int, Comparison]) -> pd.DataFrame:
    """A row of the table with only a name is a heading."""
    records = []
    for horizon, comparison in by_horizon.items():
        records.append({"Model": f"At {horizon} days"})
        records += [_cells(row) for row in sorted(comparison.with_earlier_models, key=lambda row: row.label)]
    return pd.DataFrame(records).fillna("")


def _cells(row: Row) -> dict[str, str]:
    """With too few events, it has no intervals and no calibration."""
    plain = {name: Estimate(row.mean(name), np.nan, np.nan) for name in ("auroc", "brier")}
    cells = {"Model": row.label, "AUROC": estimate_text(row.auroc or plain["auroc"])}
    if not row.has_estimates:
        return cells | {"Brier": estimate_text(plain["brier"])}
    tested = row.tested
    everyone = np.ones(len(tested), bool)
    brier = clustered.share((tested.probability - tested.label) ** 2, everyone, tested.patient, tested.weight)
    if len(row.runs) == 1:
        brier = Estimate(row.mean("brier"), *(row.first["test_ci"] or {})["brier"])
    return (
        cells
        | {"Brier": estimate_text(brier)}
        | {
            CALIBRATION[name]: estimate_text(row.calibration.get(name), ".2f")
            for name in ("observed_over_expected", "slope")
        }
        | {"Observed": estimate_text(clustered.share(tested.label, everyone, tested.patient, tested.weight), ".1%")}
    )


def differences_table(by_horizon: dict[int, Comparison]) -> pd.DataFrame:
    parts = [tables.differences_table(one).assign(Days=horizon) for horizon, one in by_horizon.items()]
    table = pd.concat(parts, ignore_index=True)
    return table[["Days", *table.columns.drop("Days")]]


def observed_curves(row: Row) -> pd.DataFrame:
    """For each group of the last horizon's risk, and some days: Aalen and Johansen's estimate, and the mean risk.

    It pools the folds of one seed. Of the `_days_shown`, it has those on which 11 patients are still followed.
    """
    table = pd.concat(runs[0].test_rows() for runs in row.test_sets.values())
    last = at_horizon(table)
    patient, days = pd.factorize(last["patient_id"])[0], last["followed_days"].to_numpy()
    ending = pd.Index(ENDINGS).get_indexer(last["ending"])
    group, names = _risk_groups(last["probability"], patient)
    grid, records = np.union1d(np.linspace(1, row.horizons[-1], CURVE_POINTS).round().astype(int), row.horizons), []
    for number, name in enumerate(names):
        own, events = group == number, (group == number) & (ending == OUTCOME)
        shown = _days_shown(grid, days[events], patient[events])
        for day in sorted({*shown, *row.horizons}):
            record = {"group": name, "day": day, "observed": np.nan, "predicted": np.nan}
            if day in shown and patient_count(patient[own & (days >= day)]) >= SMALLEST_GROUP:
                label, weight = weighted_status(day, days[own], ending[own])
                record["observed"] = float((label * weight).mean())
            if day in row.horizons:
                record["predicted"] = at_horizon(table, day)["probability"].to_numpy()[own].mean()
            records.append(record)
    return pd.DataFrame(records).round(4)


def _days_shown(grid: Array, days: Array, patient: Array) -> list[int]:
    """Those of `grid` by which 11 more patients have had the outcome, or after one of those no more at all."""
    shown = [0]
    for day in grid.tolist():
        since = patient_count(patient[(days > shown[-1]) & (days <= day)])
        if since >= SMALLEST_GROUP or (since == 0 and shown[-1]):
            shown.append(day)
    return shown[1:]


def _risk_groups(risk: pd.Series, patient: Array) -> tuple[Array, tuple[str, ...]]:
    """Each sample's group, and the groups' names. Equal risks share a group."""
    rank = risk.rank(method="max").to_numpy(np.int64) - 1
    for names in RISK_GROUPS:
        group = rank * len(names) // len(rank)
        if patients_by_level(group, patient, len(names)).min() >= PATIENTS_FOR_A_CURVE:
            return group, names
    return np.zeros_like(rank), ("all",)
