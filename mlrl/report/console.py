"""What the commands print."""

from typing import Any

import pandas as pd

from mlrl.report.comparison import Comparison, cautions
from mlrl.report.tables import cohort_table, differences_table, performance_table, result_table


def table_text(table: pd.DataFrame) -> str:
    rows = [[str(cell) for cell in row] for row in [table.columns, *table.to_numpy()]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


def counts_text(excluded: dict[str, int], noted: dict[str, int]) -> list[str]:
    return [
        f"{heading}: {count:,} {reason}"
        for heading, counts in (("Left out", excluded), ("Kept", noted))
        for reason, count in counts.items()
    ]


def cohort_text(cohort: dict[str, Any], table1: bool) -> str:
    size = (
        f"{cohort['patients']:,} {'synthetic ' if cohort['synthetic'] else ''}patients and {cohort['visits']:,} visits "
        f"give {cohort['samples']:,} samples, {cohort['positives']:,} of them positive."
    )
    lines = [cohort["task"], size, *counts_text(cohort["excluded"], cohort["noted"])]
    return "\n".join([*lines, "", table_text(cohort_table(cohort))] if table1 else lines)


def result_text(result: dict[str, Any]) -> str:
    epochs = f", best epoch {result['best_epoch']} of {result['epochs']}" if result["epochs"] else ""
    heading = f"{result['model']}{epochs}, threshold {result['threshold']:.3f}"
    return "\n".join(["", heading, table_text(result_table(result)), *cautions([result])])


def job_line(name: str, result: dict[str, Any]) -> str:
    return f"{name}: validation AUROC {result['val']['auroc']:.3f} after {result['training_seconds']:.0f} s"


def comparison_text(comparison: Comparison) -> str:
    parts = [
        "",
        comparison.title,
        comparison.cohort["task"],
        table_text(performance_table(comparison, ("auroc", "auprc", "f1", "brier"))),
    ]
    if len(differences := differences_table(comparison)):
        parts += ["", table_text(differences)]
    return "\n".join([*parts, *comparison.cautions])
