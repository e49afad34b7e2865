"""The tables that compare rows, as frames of text for people and as numbers for summary.csv."""

from typing import Any

import numpy as np
import pandas as pd

from mlrl.report.comparison import METRICS, Comparison, OutsideScore
from mlrl.report.rows import Row, grouped
from mlrl.report.text import NOTHING, interval, with_spread
from mlrl.results import Result, final_metrics

CLASSIFIERS = {"lr": "LR", "mlp": "MLP", "lstm": "LSTM", "rf": "RF", "svm": "SVM"}
PAPER_METRICS = ("auroc", "accuracy", "recall", "f1")
SHARED_WITH_OUTSIDE_SCORES = ("data", "task", "split", "folds", "synthetic", "smoke_test", "question", "fingerprint")


def performance_table(comparison: Comparison, metrics: tuple[str, ...] = tuple(METRICS)) -> pd.DataFrame:
    def cells(row: Row) -> dict[str, str]:
        values = [
            (METRICS[metric], with_spread(row.mean(metric), row.spread(metric)))
            for metric in metrics
            if row.has(metric)
        ]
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

    def outside_cells(score: OutsideScore) -> dict[str, str]:
        auroc = {"AUROC": f"{score.auroc.value:.3f}", "95% interval": interval(score.auroc)}
        return {"Model": score.name, "Runs": "outside", **auroc, "AUPRC": f"{score.auprc:.3f}"}

    return pd.DataFrame([*map(cells, comparison.with_earlier_models), *map(outside_cells, comparison.outside)]).fillna(
        NOTHING
    )


def differences_table(comparison: Comparison) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Model": model,
            "Against": against,
            "AUROC difference": f"{gap.value:+z.3f}",
            "95% interval": interval(gap, "+.3f"),
        }
        for model, against, gap in comparison.differences
    )


def result_table(result: Result) -> pd.DataFrame:
    """One run's metrics, a row each."""
    metrics = [metric for metric in METRICS if metric in final_metrics(result)]
    table = pd.DataFrame({"Metric": [METRICS[metric] for metric in metrics]})
    for heading, values in (("Validation", result["val"]), ("Test", result["test"])):
        if values:
            table[heading] = [f"{values[metric]:.3f}" if metric in values else NOTHING for metric in metrics]
    if result["test_ci"]:
        table["95% interval"] = [interval(result["test_ci"][metric]) for metric in metrics]
    return table


def horizon_table(result: Result) -> pd.DataFrame:
    """One run's main figures at each horizon: the test's, or else validation's."""
    intervals = (result["test_ci"] or {}).get("horizons", {})
    return pd.DataFrame(
        {
            "Days": horizon,
            "Observed": f"{own['prevalence']:.1%}",
            "AUROC": f"{own['auroc']:.3f}",
            "95% interval": interval((intervals.get(horizon) or {}).get("auroc")),
            "Brier": f"{own['brier']:.3f}",
            "Observed / expected": f"{own['observed_over_expected']:.2f}",
            "Slope": f"{own['slope']:.2f}",
        }
        for horizon, own in final_metrics(result)["horizons"].items()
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
        for metric in filter(row.has, METRICS):
            numbers |= {metric: row.mean(metric), f"{metric}_std": row.spread(metric)}
        numbers |= {"auroc_low": row.auroc and row.auroc.low, "auroc_high": row.auroc and row.auroc.high}
        reference, difference = (row.reference, row.difference) if row.reference else (row.before, row.gain)
        numbers["reference"] = reference and reference.label
        for name, key in (("difference", "value"), ("difference_low", "low"), ("difference_high", "high")):
            numbers[name] = difference and getattr(difference, key)
        return numbers | {
            "training_seconds": np.mean([run.result["training_seconds"] for run in row.runs]),
            "synthetic": first["synthetic"],
            "smoke_test": row.smoke_test,
            "question": row.cohort["task"],
            "fingerprint": first["fingerprint"],
        }

    def outside_cells(score: OutsideScore, lead: Row) -> dict[str, Any]:
        """Its difference is from the leading row."""
        shared = {key: value for key, value in cells(lead).items() if key in SHARED_WITH_OUTSIDE_SCORES}
        gap = next(difference.auroc for difference in score.differences if difference.model == lead.label)
        own = {"model": score.name, "label": score.name, "runs": 0, "auprc": score.auprc, "reference": lead.label}
        own |= {"auroc": score.auroc.value, "auroc_low": score.auroc.low, "auroc_high": score.auroc.high}
        return shared | own | {"difference": -gap.value, "difference_low": -gap.high, "difference_high": -gap.low}

    rows = [cells(row) for comparison in comparisons for row in comparison.with_earlier_models]
    rows += [outside_cells(score, comparison.lead) for comparison in comparisons for score in comparison.outside]
    table = pd.DataFrame(rows)
    return table[[*table.columns.drop("fingerprint"), "fingerprint"]]  # by which the file is known as ours


def latex(table: pd.DataFrame) -> str:
    special = {character: f"\\{character}" for character in "&%$#_{}"} | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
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
