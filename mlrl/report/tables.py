"""The report's tables, as frames of text for people and as numbers for summary.csv."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlrl.evaluation.intervals import Estimate
from mlrl.report.comparison import METRICS, Comparison, Row, grouped
from mlrl.report.subgroups import pooled_subgroups
from mlrl.results import CohortDescription, Result

TABLE1 = {
    "patients": "Patients with a sample",
    "visits": "Their visits",
    "visits_per_patient": "Visits per patient",
    "distinct_codes": "Distinct codes",
    "codes_per_visit": "Codes per visit",
    "most_codes_in_a_visit": "Most codes in a visit",
}
CALIBRATION = {
    "slope": "Slope",
    "intercept": "Intercept",
    "observed_over_expected": "Observed / expected",
    "error": "Mean error",
}
CLASSIFIERS = {"lr": "LR", "mlp": "MLP", "lstm": "LSTM", "rf": "RF", "svm": "SVM"}
PAPER_METRICS = ("auroc", "accuracy", "recall", "f1")
NOTHING = "-"


def with_spread(mean: float, spread: float | None) -> str:
    return f"{mean:.3f}" if spread is None or np.isnan(spread) else f"{mean:.3f} ± {spread:.3f}"


def interval(bounds: Estimate | list[float] | None, sign: str = "") -> str:
    if bounds is None:
        return NOTHING
    low, high = (bounds.low, bounds.high) if isinstance(bounds, Estimate) else bounds
    return f"{low:{sign}.3f} to {high:{sign}.3f}"


def end_text(cohort: CohortDescription) -> str:
    if cohort["end"]:
        return f"The data ends on {cohort['end']}, {cohort['end_basis']}."
    return f"The data has no end, {cohort['end_basis']}." if cohort["end_basis"] else ""


def cohort_counts(cohort: CohortDescription) -> dict[str, float]:
    counts: dict[str, float] = {"Patients read": cohort["patients"], "Visits read": cohort["visits"]}
    counts |= {label: cohort["table1"][key] for key, label in TABLE1.items() if key in cohort["table1"]}
    return counts | {"Samples": cohort["samples"], "Positive samples": cohort["positives"]}


def left_out_in_reading(cohort: CohortDescription) -> dict[str, int]:
    """The exclusions that are no step of the flow, such as rows of a file."""
    steps = {step["step"] for step in cohort["flow"][1:]}
    return {reason: count for reason, count in cohort["excluded"].items() if reason not in steps}


def flow_table(cohort: CohortDescription) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Step": f"Less {step['step']}" if number else f"All {step['step']}",
            "Left out": f"{cohort['excluded'][step['step']]:,}" if number else NOTHING,
            "Remaining": f"{step['left']:,}",
        }
        for number, step in enumerate(cohort["flow"])
    )


def counts_table(heading: str, unit: str, counts: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    """`counts` are by row of a comparison. They share one column, called `unit`, if they agree."""
    columns = {alike[0]: counts[alike[0]] for alike in grouped(counts, lambda label: tuple(counts[label].items()))}
    if len(columns) == 1:
        columns = {unit: next(iter(columns.values()))}
    names = list(dict.fromkeys(name for column in columns.values() for name in column))
    cells = {label: [f"{column.get(name, 0):,}" for name in names] for label, column in columns.items()}
    return pd.DataFrame({heading: names, **cells})


def performance_table(comparison: Comparison, metrics: tuple[str, ...] = tuple(METRICS)) -> pd.DataFrame:
    def cells(row: Row) -> dict[str, str]:
        values = [(METRICS[metric], with_spread(row.mean(metric), row.spread(metric))) for metric in metrics]
        return dict(
            [
                ("Model", row.label),
                *([] if comparison.same_features else [("Inputs", ", ".join(row.cohort["features"]))]),
                ("Runs", str(len(row.runs))),
                values[0],
                ("95% interval", interval(row.auroc)),
                *values[1:],
            ]
        )

    return pd.DataFrame(map(cells, comparison.rows))


def differences_table(comparison: Comparison) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Model": row.label,
            "Against": row.reference.label,
            "AUROC difference": f"{row.difference.value:+.3f}",
            "95% interval": interval(row.difference, "+"),
        }
        for row in comparison.rows
        if row.reference and row.difference
    )


def result_table(result: Result) -> pd.DataFrame:
    """One run's metrics, a row each."""
    table = pd.DataFrame({"Metric": METRICS.values()})
    for heading, values in (("Validation", result["val"]), ("Test", result["test"])):
        if values:
            table[heading] = [f"{values[metric]:.3f}" for metric in METRICS]
    if result["test_ci"]:
        table["95% interval"] = [interval(result["test_ci"][metric]) for metric in METRICS]
    return table


def calibration_table(comparison: Comparison) -> pd.DataFrame:
    def cells(row: Row) -> dict[str, str]:
        measures = pd.DataFrame(run.result["test_calibration"] for run in row.runs)
        return {"Model": row.label} | {
            label: with_spread(measures[key].mean(), measures[key].std()) for key, label in CALIBRATION.items()
        }

    return pd.DataFrame(cells(row) for row in comparison.rows if row.split == "test")


def subgroup_table(comparison: Comparison) -> pd.DataFrame:
    def cell(group: dict[str, Any], metric: str) -> str:
        value = f"{group['test'][metric]:.3f}" if group["test"] else NOTHING
        return f"{value} ({interval(group['test_ci'][metric])})" if group["test_ci"] else value

    return pd.DataFrame(
        {"Model": row.label, "Group": group["group"], "Patients": f"{group['patients']:,}"}
        | {METRICS[metric]: cell(group, metric) for metric in ("auroc", "recall", "precision")}
        for row in comparison.rows
        for group in pooled_subgroups(row)
    )


def probe_table(probes: pd.DataFrame) -> pd.DataFrame:
    """The paper's Table 5: a row for each metric and classifier, a column for each representation."""
    rows = []
    for metric in PAPER_METRICS:
        for classifier in (name for name in CLASSIFIERS if name in set(probes["classifier"])):
            values = probes[probes["classifier"] == classifier].groupby("representation")[metric]
            cells = {name: with_spread(scores.mean(), scores.std()) for name, scores in values}
            rows.append({"Metric": METRICS[metric], "Classifier": CLASSIFIERS[classifier]} | cells)
    return pd.DataFrame(rows).fillna(NOTHING)


def summary_table(comparisons: list[Comparison]) -> pd.DataFrame:
    def cells(row: Row) -> dict[str, Any]:
        first = row.first
        numbers = {key: first[key] for key in ("model", "data", "task")} | {
            "label": row.label,
            "split": row.split,
            "runs": len(row.runs),
            "folds": len(grouped(row.runs, lambda run: run.result["split_fingerprint"])),
        }
        for metric in METRICS:
            numbers |= {metric: row.mean(metric), f"{metric}_std": row.spread(metric)}
        numbers |= {"auroc_low": row.auroc and row.auroc.low, "auroc_high": row.auroc and row.auroc.high}
        numbers["reference"] = row.reference and row.reference.label
        for name, key in (("difference", "value"), ("difference_low", "low"), ("difference_high", "high")):
            numbers[name] = row.difference and getattr(row.difference, key)
        return numbers | {
            "training_seconds": np.mean([run.result["training_seconds"] for run in row.runs]),
            "synthetic": first["synthetic"],
            "smoke_test": row.smoke_test,
            "question": row.cohort["task"],
            "fingerprint": first["fingerprint"],
        }

    return pd.DataFrame(cells(row) for comparison in comparisons for row in comparison.rows)


def latex(table: pd.DataFrame) -> str:
    special = {character: f"\\{character}" for character in "&%$#_{}"} | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "[": "{[}",
        "±": r"$\pm$",
    }
    escapes = str.maketrans(special)
    head, *body = (
        " & ".join(str(cell).translate(escapes) for cell in row) + r" \\" for row in [table.columns, *table.to_numpy()]
    )
    columns = "l" + "r" * (len(table.columns) - 1)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule", "\\end{tabular}\n"]
    )
