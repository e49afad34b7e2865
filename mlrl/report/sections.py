"""What the report says about one comparison, section by section."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
from matplotlib.figure import Figure

from mlrl.report import cohort_tables, figures, horizons, paper, rankings, row_tables, tables, updates
from mlrl.report.cohort_tables import Flow, counts_table
from mlrl.report.comparison import METRICS, Comparison
from mlrl.report.group_counts import shown_groups
from mlrl.report.methods import is_described, methods, settings_table
from mlrl.report.rows import Row
from mlrl.report.tripod import tripod_table
from mlrl.results import DEVELOPMENT

CURVES = {"roc": "ROC", "precision_recall": "Precision and recall"}
TRAINING = {"val_auroc": "Validation AUROC", "val_loss": "Validation loss", "train_loss": "Training loss"}
MOST_CALIBRATION_PLOTS = 6
HIDDEN = "A dash hides a figure of fewer than 11 patients, or one from which such a figure could be worked out."


@dataclass
class Section:
    """Tables and figures are by the name of their file. Empty ones are dropped."""

    key: str
    heading: str
    note: str = ""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, tuple[str, Figure | None]] = field(default_factory=dict)  # each with its caption
    paragraphs: dict[str, str] = field(default_factory=dict)  # by subject
    flow: Flow | None = None
    numbers: dict[str, pd.DataFrame] = field(default_factory=dict)  # CSV files that stand in for a table's own

    def __post_init__(self) -> None:
        self.tables = {name: table for name, table in self.tables.items() if len(table)}
        self.numbers = {name: table for name, table in self.numbers.items() if len(table)}
        self.figures = {name: (caption, figure) for name, (caption, figure) in self.figures.items() if figure}

    @cached_property
    def images(self) -> dict[str, str]:
        """The figures as data URLs, by caption."""
        return {caption: figures.data_url(figure) for caption, figure in self.figures.values() if figure}


def sections_of(comparison: Comparison, probes: pd.DataFrame | None) -> list[Section]:
    """In the order of the page. `probes` has the comparison's rows of probes.csv."""
    lead = comparison.lead
    if lead.ranks_diagnoses:
        found = _of_rankings(comparison)
    else:
        found = [_performance(comparison), _differences(comparison), *_beside_the_paper(comparison, probes)]
    if lead.has_estimates:
        rows = [lead, *(row for row in comparison.rows if row.has_estimates and row is not lead)]
        earlier = [row for row in comparison.with_earlier_models if row not in comparison.rows and row.has_estimates]
        found += [_by_horizon(comparison)] if lead.horizons else []
        found += [
            _update(rows),
            _calibration([lead, *earlier, *rows[1:]]),
            _thresholds(rows),
            _groups(rows, comparison),
        ]
    found += [_predictors(lead), _flow(comparison), _characteristics(comparison), _training(comparison)]
    found += [_representations(comparison, probes)] if probes is not None else []
    found.append(
        Section("methods", "Methods", tables={"settings": settings_table(comparison)}, paragraphs=methods(comparison))
    )
    found = [section for section in found if section.tables or section.figures or section.flow]
    headings = {"summary": "Summary"} | {section.key: section.heading for section in found}
    index = tripod_table(headings, comparison.is_external, _unanswered(comparison))
    note = "The items of the reporting guideline for prediction models (Collins et al., BMJ 2024;385:e078378)."
    return [*found, Section("tripod", "TRIPOD+AI index", note, {"tripod": index})]


def _unanswered(comparison: Comparison) -> set[str]:
    """The items of TRIPOD+AI whose section is there, but has nothing on them for these runs."""
    lead, sizes = comparison.lead, comparison.describing.cohort["sizes"]
    lacking = {
        ("12e", "23a"): not lead.has_intervals,
        ("11", "12b", "12c", "13"): not all(map(is_described, comparison.rows)),
        ("13",): comparison.is_external,
        ("16", "20b", "20c"): not comparison.describing.cohort["characteristics"],
        ("16", "20c"): comparison.is_external and DEVELOPMENT not in sizes,
    }
    return {item for items, applies in lacking.items() if applies for item in items}


def _performance(comparison: Comparison) -> Section:
    rows, lead = comparison.rows, comparison.lead
    name, number = paper.numbered(comparison, "performance")
    shown = {name: tables.performance_table(comparison)}
    if len(lead.runs) == 1:
        shown["metrics"] = tables.result_table(lead.first).rename(columns={"Metric": f"Metric of {lead.label}"})
    sentences = [
        f"On the {'test' if lead.split == 'test' else 'validation'} patients.",
        comparison.why_it_leads,
        horizons.WHICH_ONE.format(*lead.horizons[-1:]) if lead.horizons else "",
        "AUROC is the chance that a sample with the outcome has a higher risk than one without.",
        "Accuracy to F1 are at each model's own threshold.",
        "Several runs give their mean ± standard deviation." * any(len(row.runs) > 1 for row in rows),
        f"Figures show the first {figures.MOST_LINES} rows." * (len(rows) > figures.MOST_LINES),
    ]
    curves = {key: (caption, figures.curve_figure(rows, key, comparison.outside)) for key, caption in CURVES.items()}
    return Section("performance", f"Performance{number}", " ".join(filter(None, sentences)), shown, dict(curves))


def _of_rankings(comparison: Comparison) -> list[Section]:
    lead = comparison.lead
    note = (
        f"On the {'test' if lead.split == 'test' else 'validation'} patients. {comparison.why_it_leads} Recall at 10 "
        "is the share of the next visit's categories that are among the ten ranked highest, averaged over samples. New "
        "ones are those that the patient has never had, ranked among all such."
    )
    paired = "On the same samples, with 95% intervals. One that holds zero cannot tell the two apart."
    return [
        Section("performance", "Performance", note, {"performance": rankings.performance_table(comparison)}),
        Section("differences", "Paired differences", paired, {"differences": rankings.differences_table(comparison)}),
    ]


def _by_horizon(comparison: Comparison) -> Section:
    lead, each = comparison.lead, horizons.comparisons_by_horizon(comparison)
    curves = horizons.observed_curves(lead)
    plots = {"observed_curves": (f"{lead.label}: observed by risk group", figures.incidence_figure(curves))}
    for horizon, own in list(each.items())[:-1][:MOST_CALIBRATION_PLOTS]:
        for row in (row for row in own.rows if row.label == lead.label and row.has_estimates):
            plots[f"calibration_at_{horizon}"] = (
                f"Calibration at {horizon} days",
                figures.calibration_figure(row.tested),
            )
    note = (
        "Brackets hold 95% intervals. In the first figure, lines are the share of each risk group that had the outcome "
        "by then, allowing for censoring and for death, and rings are the group's mean predicted risk. A line shows a "
        "rise only once 11 more patients have had the outcome, so it may end early, or be missing."
    )
    shown = {"horizons": horizons.performance_table(each), "horizon_differences": horizons.differences_table(each)}
    return Section("horizons", "By horizon", note, shown, dict(plots), numbers={"observed_curves": curves})


def _update(rows: list[Row]) -> Section:
    note = (
        "Each model as it was, with its own calibration and threshold, and after the update. Both are tested on the "
        "same patients, whom neither has learned from. Brackets hold 95% intervals. A lower Brier score is better."
    )
    return Section("update", "Before and after the update", note, {"update": updates.update_table(rows)})


def _differences(comparison: Comparison) -> Section:
    note = "Taken within each fold, on the same patients. An interval that holds zero cannot tell the two apart."
    note = " ".join([note, *comparison.outside_notes])
    return Section("differences", "Paired differences", note, {"differences": tables.differences_table(comparison)})


def _beside_the_paper(comparison: Comparison, probes: pd.DataFrame | None) -> list[Section]:
    if not paper.is_papers_study(comparison):
        return []
    beside = {"paper_table4": paper.beside_table4(comparison), "paper_table1": paper.beside_table1(comparison)}
    beside |= {} if probes is None else {"paper_table5": paper.printed_table5()}
    note = "The paper's figures are as Yang et al. (2021) print them for the full MIMIC-III, and not mlrl's."
    return [Section("paper", "Beside the paper", note, beside)]


def _calibration(rows: list[Row]) -> Section:
    plots = {
        "calibration" + f"_{number}" * (number > 1): (row.label, figures.calibration_figure(row.tested))
        for number, row in enumerate(rows[:MOST_CALIBRATION_PLOTS], 1)
    }
    note = (
        "Whether the risks can be taken at their word. Ideally observed over expected is 1, the slope 1, and the "
        "intercept and mean error 0. Dots are groups of similar risk and the line is a smooth curve, both with 95% "
        "intervals. Below them is the spread of the risks."
    )
    return Section("calibration", "Calibration", note, {"calibration": row_tables.calibration_table(rows)}, dict(plots))


def _thresholds(rows: list[Row]) -> Section:
    note = (
        "A sample is flagged when its risk reaches the threshold. PPV is the share of the flagged who had the outcome, "
        "and NPV the share of the others who did not. The last column is how many are flagged for each outcome found. "
        "Brackets hold 95% intervals."
    )
    benefit = {"net_benefit": ("Net benefit", figures.curve_figure(rows, "net_benefit"))}
    return Section("thresholds", "Thresholds", note, {"thresholds": row_tables.threshold_table(rows, rows[0])}, benefit)


def _groups(rows: list[Row], comparison: Comparison) -> Section:
    others = " groups.csv has every model." if len(rows) > 1 else ""
    note = (
        f"For {rows[0].label} at its own threshold, pooled over folds and seeds, with 95% intervals.{others} A group "
        f"of fewer than 11 patients is not listed. {HIDDEN}"
    )
    results = {row.label: shown_groups(row, comparison) for row in rows}
    shown = {"groups": row_tables.group_table(results[rows[0].label])}
    return Section("groups", "By group", note, shown, numbers={"groups": row_tables.group_numbers(results)})


def _predictors(row: Row) -> Section:
    note = (
        f"For {row.label}. Importance is how many percentage points the risk moves, on average over all patients, when "
        "a code is taken out of every visit or a value is replaced by the usual one. It describes the model, and is no "
        "evidence of cause."
    )
    return Section("predictors", "Inputs that matter most", note, {"predictors": row_tables.predictor_table(row)})


def _flow(comparison: Comparison) -> Section:
    rows, cohort = comparison.rows, comparison.lead.cohort
    left_out = {row.label: cohort_tables.left_out_in_reading(row.cohort) for row in rows}
    shown = {
        "exclusions": counts_table("Left out in reading", "Count", left_out),
        "kept": counts_table("Kept, though unusual", "Count", {row.label: row.cohort["noted"] for row in rows}),
    }
    note = f"A sample is one patient at one moment. {cohort_tables.end_text(cohort)} {_which_fold(comparison.lead)}"
    flow, numbers = cohort_tables.flow_of(cohort), {"flow": cohort_tables.flow_table(cohort)}
    return Section("flow", "Who was included", note.strip(), shown, flow=flow, numbers=numbers)


def _characteristics(comparison: Comparison) -> Section:
    rows, row, is_external = comparison.rows, comparison.describing, comparison.is_external
    name, number = paper.numbered(comparison, "cohort")
    counts = {row.label: cohort_tables.cohort_counts(row.cohort) for row in rows if not row.is_clinical_score}
    shown = {
        "characteristics": cohort_tables.characteristics_table(row.cohort, is_external),
        "missing": cohort_tables.missing_table(row.cohort, is_external),
        name: counts_table("Cohort", "Value", counts or {row.label: cohort_tables.cohort_counts(row.cohort)}),
    }
    note = (
        "Samples with their share, or the median with its quartiles. A code counts if it is in any visit that the "
        f"sample reads, and of a value the latest counts. {HIDDEN} {_which_fold(row)}"
    )
    note += "It also stands for what is not among one side's commonest codes or values." * is_external
    return Section("characteristics", f"Characteristics{number}", note.strip() * bool(row.cohort["sizes"]), shown)


def _which_fold(row: Row) -> str:
    return f"The splits are those of fold {row.first['fold']}." * (len({run.result["fold"] for run in row.runs}) > 1)


def _training(comparison: Comparison) -> Section:
    rows, (name, number) = comparison.rows, paper.numbered(comparison, "training")
    plots = {f"{name}_{key}": (label, figures.training_figure(rows, key, label)) for key, label in TRAINING.items()}
    note = (
        f"A line for each run. Training stops when validation {rows[0].stops_on} stalls, and the best epoch is tested."
    )
    note *= any(row.first["epochs"] for row in rows)
    return Section("training", f"Training{number}", note, {"members": row_tables.member_table(rows)}, dict(plots))


def _representations(comparison: Comparison, probes: pd.DataFrame) -> Section:
    (table, number), (figure, _) = paper.numbered(comparison, "representations"), paper.numbered(comparison, "probes")
    plots = {f"{figure}_{key}": (METRICS[key], figures.probe_figure(probes, key)) for key in tables.PAPER_METRICS}
    note = "Classifiers fitted on frozen representations of training patients, and scored on test patients."
    return Section("probes", f"Representations{number}", note, {table: tables.probe_table(probes)}, dict(plots))
