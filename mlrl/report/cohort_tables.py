"""The tables and the diagram that describe a cohort."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from mlrl.cohort.token_words import number_text
from mlrl.report.rows import grouped
from mlrl.report.text import NOTHING
from mlrl.results import DEVELOPMENT, Characteristic, CohortDescription, Size
from mlrl.wording import listed

TABLE1 = {
    "patients": "Patients with a sample",
    "visits": "Their visits",
    "visits_per_patient": "Visits per patient",
    "distinct_codes": "Distinct codes",
    "codes_per_visit": "Codes per visit",
    "most_codes_in_a_visit": "Most codes in a visit",
}
SPLITS = {"train": "Training", "val": "Validation", "test": "Test"}
OUTCOMES = {"positive": "With the outcome", "negative": "Without"}
SEEN = {"positive": "With the outcome", "negative": "Without, or censored"}


class Flow(NamedTuple):
    """A diagram: a column of boxes, what was left out between each and the next, and the splits below the last."""

    boxes: list[str]
    left_out: list[list[str]]  # one list fewer
    splits: dict[str, list[str]]  # lines of text, by heading


def end_text(cohort: CohortDescription) -> str:
    if cohort["end"]:
        return f"The data ends on {cohort['end']}, {cohort['end_basis']}."
    return f"The data has no end, {cohort['end_basis']}." if cohort["end_basis"] else ""


def cohort_counts(cohort: CohortDescription) -> dict[str, float]:
    counts: dict[str, float] = {"Patients read": cohort["patients"], "Visits read": cohort["visits"]}
    counts |= {label: cohort["table1"][key] for key, label in TABLE1.items() if key in cohort["table1"]}
    counts["Samples"] = cohort["samples"]
    return counts | ({"Positive samples": cohort["positives"]} if has_label(cohort) else {})


def has_label(cohort: CohortDescription) -> bool:
    return cohort["target"] != "categories"


def left_out_in_reading(cohort: CohortDescription) -> dict[str, int]:
    """The exclusions that are no step of the flow, such as rows of a file."""
    steps = {step["step"] for step in cohort["flow"][1:]}
    return {reason: count for reason, count in cohort["excluded"].items() if reason not in steps}


def counts_table(heading: str, unit: str, counts: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    """`counts` are by row of a comparison. Rows that agree share a column, which is called `unit` if all do."""
    agreeing = grouped(counts, lambda label: tuple(counts[label].items()))
    columns = {unit if len(agreeing) == 1 else listed(labels, 2): counts[labels[0]] for labels in agreeing}
    names = list(dict.fromkeys(name for column in columns.values() for name in column))
    cells = {label: [f"{column.get(name, 0):,}" for name in names] for label, column in columns.items()}
    return pd.DataFrame({heading: names, **cells})


def flow_of(cohort: CohortDescription) -> Flow:
    boxes = [f"{cohort['patients']:,} patients with {cohort['visits']:,} visits"]
    left_out: list[list[str]] = [[]]
    if cohort["flow"]:
        start, *steps = cohort["flow"]
        boxes.append(f"{start['left']:,} {start['step']} considered")
        left_out.append([f"{cohort['excluded'][step['step']]:,} {step['step']}" for step in steps])
    boxes.append(f"{cohort['samples']:,} samples of {cohort['table1']['patients']:,} patients")
    splits = {}
    for name, size in cohort["splits"].items():
        if size["samples"]:
            patients = [f"of {cohort['sizes'][name]['patients']:,} patients"] if cohort["sizes"] else []
            splits[SPLITS[name]] = [
                f"{size['samples']:,} samples",
                *patients,
                *[f"{size['positives']:,} with the outcome"] * has_label(cohort),
            ]
    return Flow(boxes, left_out, splits)


def flow_table(cohort: CohortDescription) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Step": f"Less {step['step']}" if number else f"All {step['step']}",
            "Left out": f"{cohort['excluded'][step['step']]:,}" if number else NOTHING,
            "Remaining": f"{step['left']:,}",
        }
        for number, step in enumerate(cohort["flow"])
    )


def characteristics_table(cohort: CohortDescription, is_external: bool) -> pd.DataFrame:
    """A row with only a name is a heading."""
    columns = _columns(cohort, is_external)
    shown = [row for row in cohort["characteristics"] if row["kind"] != "missing"]
    if not shown:
        return pd.DataFrame()
    sizes = {heading: cohort["sizes"][name] for name, heading in columns.items()}
    rows = [
        {"Characteristic": "Samples"} | {heading: f"{size['samples']:,}" for heading, size in sizes.items()},
        {"Characteristic": "Patients"} | {heading: f"{size['patients']:,}" for heading, size in sizes.items()},
    ]
    if has_label(cohort):
        positives = {heading: _count_text(size["positives"], size) for heading, size in sizes.items()}
        rows.append({"Characteristic": "With the outcome"} | positives)
    for alike in grouped(shown, lambda row: row["heading"]):
        rows += [{"Characteristic": alike[0]["heading"]}] if alike[0]["heading"] else []
        rows += [{"Characteristic": row["name"]} | _cells(row, cohort, columns) for row in alike]
    return pd.DataFrame(rows).fillna("")


def missing_table(cohort: CohortDescription, is_external: bool) -> pd.DataFrame:
    """The numbers that some sample has no value of."""
    columns = _columns(cohort, is_external)
    rows = [row for row in cohort["characteristics"] if row["kind"] == "missing"]
    lacking = [row for row in rows if any(cell != [0] for cell in row["cells"].values())]
    return pd.DataFrame({"No value of": row["name"]} | _cells(row, cohort, columns) for row in lacking)


def _columns(cohort: CohortDescription, is_external: bool) -> dict[str, str]:
    """Headings, by the name of the column."""
    first = {DEVELOPMENT: "Development", "all": "This data"} if is_external else {"all": "All", **SPLITS}
    outcomes = SEEN if cohort["target"] == "horizons" else OUTCOMES
    return {name: heading for name, heading in (first | outcomes).items() if name in cohort["sizes"]}


def _cells(row: Characteristic, cohort: CohortDescription, columns: Mapping[str, str]) -> dict[str, str]:
    cells = {}
    for name, heading in columns.items():
        cell = row["cells"].get(name)
        if cell is None:
            cells[heading] = NOTHING
        elif row["kind"] == "median":
            low, median, high = map(number_text, cell)
            cells[heading] = f"{median} ({low} to {high})"
        else:
            cells[heading] = _count_text(int(cell[0]), cohort["sizes"][name])
    return cells


def _count_text(count: int, size: Size) -> str:
    return f"{count:,} ({count / size['samples']:.1%})"
