"""What the commands print."""

from collections.abc import Sequence

import pandas as pd

from mlrl.evaluation.rankings import BASELINES, RECALLS
from mlrl.report import rankings
from mlrl.report.cautions import CALIBRATED_WITHIN, comparison_cautions, run_cautions
from mlrl.report.cohort_tables import cohort_counts, counts_table, end_text, has_label, left_out_in_reading
from mlrl.report.comparison import Comparison, in_a_sentence
from mlrl.report.tables import differences_table, horizon_table, performance_table, result_table
from mlrl.results import CohortDescription, Result, final_metrics, headline

MOST_COLUMNS_NAMED = 30


def table_text(table: pd.DataFrame) -> str:
    rows = [[str(cell) for cell in row] for row in [table.columns, *table.to_numpy()]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in rows
    )


def counts_text(excluded: dict[str, int], noted: dict[str, int]) -> list[str]:
    return [
        f"{heading}: {count:,} {reason}"
        for heading, counts in (("Left out", excluded), ("Kept", noted))
        for reason, count in counts.items()
    ]


def flow_text(cohort: CohortDescription) -> list[str]:
    """From the moments that the question could be asked at to its samples, in the order applied."""
    if not cohort["flow"]:
        return []
    start, *steps = cohort["flow"]
    return [
        f"Starting from {start['left']:,} {start['step']}:",
        *(
            f"  Left out: {cohort['excluded'][step['step']]:,} {step['step']}; {step['left']:,} remain"
            for step in steps
        ),
    ]


def notes_text(notes: list[str]) -> list[str]:
    return [f"Note: {note}" for note in notes]


def inputs_text(features: Sequence[str], unread_features: list[str], unused_columns: list[str]) -> str:
    text = f"Reads {', '.join(features)}."
    if unread_features:
        text += f" data.features can add {', '.join(unread_features)}."
    if unused_columns:
        more = " and more" if len(unused_columns) > MOST_COLUMNS_NAMED else ""
        text += f" Columns not used: {', '.join(unused_columns[:MOST_COLUMNS_NAMED])}{more}."
    return text


def samples_text(cohort: CohortDescription) -> str:
    return f"{cohort['samples']:,} samples" + f", {cohort['positives']:,} of them positive" * has_label(cohort)


def cohort_text(cohort: CohortDescription, table1: bool) -> str:
    size = (
        f"{cohort['patients']:,} {'synthetic ' if cohort['synthetic'] else ''}patients and {cohort['visits']:,} visits "
        f"give {samples_text(cohort)}."
    )
    lines = [
        cohort["task"],
        size,
        inputs_text(cohort["features"], cohort["unread_features"], cohort["unused_columns"]),
        end_text(cohort),
        *counts_text(left_out_in_reading(cohort), {}),
        *flow_text(cohort),
        *counts_text({}, cohort["noted"]),
        *notes_text(cohort["notes"]),
    ]
    if table1:
        lines += ["", table_text(counts_table("Cohort", "Value", {"": cohort_counts(cohort)}))]
    return "\n".join(lines)


def result_text(result: Result) -> str:
    epochs = f", best epoch {result['best_epoch']} of {result['epochs']}" if result["epochs"] else ""
    figures, table = final_metrics(result), result_table(result)
    heading, details = f"{result['model']}{epochs}", []
    if "baselines" in figures:
        for name, own in figures["baselines"].items():
            column = BASELINES[name].removeprefix("the ").capitalize()
            table[column] = [f"{own[key]:.3f}" for key in RECALLS if key in own]
    else:
        heading += f", threshold {result['threshold']:.3f}"
        details += [_calibration_text(result)] if result["test"] else []
    if "horizons" in figures:
        heading += f", at {list(figures['horizons'])[-1]} days"
        details.append(table_text(horizon_table(result)))
    details += [_before_text(result)] if "before" in result else []
    members = [
        f"Member {member['member']}: weight {member['weight']:.2f}, out-of-fold AUROC {member['auroc']:.3f}."
        for member in result.get("members", [])
    ]
    return "\n".join(["", heading, table_text(table), *members, *details, *run_cautions([result])])


def _before_text(result: Result) -> str:
    before = result["before"]
    figures = final_metrics(before)
    parts = [f"{in_a_sentence(name)} {figures[name]:.3f}" for name in (headline(figures), "brier") if name in figures]
    if "test_calibration" in before:
        parts.append(f"observed over expected {before['test_calibration']['observed_over_expected']:.2f}")
    return f"Before the update, on the {'test' if before['test'] else 'validation'} patients: {', '.join(parts)}."


def _calibration_text(result: Result) -> str:
    ratio = result["test_calibration"]["observed_over_expected"]
    text = f"Observed over expected outcomes: {ratio:.2f}."
    if max(ratio, 1 / ratio) > CALIBRATED_WITHIN and not result["smoke_test"]:
        text += f" The risks are too {'low' if ratio > 1 else 'high'} for these patients."
    return text


def job_line(name: str, result: Result) -> str:
    assert result["val"], "a sweep's job is validated"
    metric, seconds = headline(result["val"]), result["training_seconds"]
    return f"{name}: validation {in_a_sentence(metric)} {result['val'][metric]:.3f} after {seconds:.0f} s"


def comparison_text(comparison: Comparison) -> str:
    if comparison.lead.ranks_diagnoses:
        performance, differences = rankings.performance_table(comparison), rankings.differences_table(comparison)
    else:
        performance = performance_table(comparison, ("auroc", "auprc", "f1", "brier", "concordance"))
        differences = differences_table(comparison)
    parts = ["", comparison.title, comparison.cohort["task"], table_text(performance)]
    parts += [f"These figures are at {horizon} days." for horizon in comparison.lead.horizons[-1:]]
    if len(differences):
        parts += ["", table_text(differences)]
    return "\n".join([*parts, *comparison.outside_notes, *comparison_cautions(comparison)])
