"""report.html, with its tables as CSV and LaTeX and its figures as PDF."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from mlrl.files import locked, read_table, write_table, write_text
from mlrl.outputs import REPORT_OUTPUTS, check_outputs, refuse_to_overwrite
from mlrl.report import figures, paper, tables
from mlrl.report.comparison import METRICS, Comparison, compare
from mlrl.report.html import write_page
from mlrl.report.runs import find_failures, find_run_folders, find_runs

CURVES = {
    "roc": "ROC",
    "precision_recall": "Precision and recall",
    "calibration": "Calibration",
    "net_benefit": "Net benefit",
}
TRAINING = {"val_auroc": "Validation AUROC", "val_loss": "Validation loss", "train_loss": "Training loss"}


@dataclass(frozen=True)
class Report:
    path: Path
    comparisons: list[Comparison]


@dataclass
class Section:
    heading: str
    note: str = ""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by file name
    figures: dict[str, tuple[str, Figure | None]] = field(default_factory=dict)  # by file name, with a caption

    def __post_init__(self) -> None:
        self.tables = {name: table for name, table in self.tables.items() if len(table)}
        self.figures = {name: (caption, figure) for name, (caption, figure) in self.figures.items() if figure}

    @cached_property
    def images(self) -> dict[str, str]:
        """The figures as data URLs, by caption."""
        return {caption: figures.data_url(figure) for caption, figure in self.figures.values() if figure}


def write_report(folder: Path, reference: str | None = None) -> Report:
    """The report on the runs in and below a folder. It is private if any of them is."""
    check_outputs(folder, REPORT_OUTPUTS)
    find_run_folders(folder)  # so that a folder with none is left as it is
    with locked(folder / "report", wait=True), figures.styled():  # two sweeps may end at once
        runs = find_runs(folder)
        comparisons, private = compare(runs, reference), any(run.result["private"] for run in runs)
        chapters = [(comparison, _sections(comparison, _probes(folder, comparison))) for comparison in comparisons]
        _publish([sections for _, sections in chapters], folder / "report", private)
        write_table(folder / "summary.csv", tables.summary_table(comparisons), private=private)
        write_page(
            folder / "report.html", "report.html", private=private, chapters=chapters, failures=find_failures(folder)
        )
    return Report(folder / "report.html", comparisons)


def _publish(chapters: list[list[Section]], folder: Path, private: bool) -> None:
    """Write the tables and figures. Only files that an earlier report listed are replaced or removed."""
    writers: dict[str, Callable[..., None]] = {}
    for number, sections in enumerate(chapters, 1):
        prefix = f"{number}-" if len(chapters) > 1 else ""
        for section in sections:
            for name, table in section.tables.items():
                writers[f"{prefix}{name}.csv"] = partial(write_table, table=table)
                writers[f"{prefix}{name}.tex"] = partial(write_text, text=tables.latex(table))
            for name, (_, figure) in section.figures.items():
                assert figure is not None
                writers[f"{prefix}{name}.pdf"] = partial(figures.save, figure)
    index = folder / ".written"
    earlier = set(index.read_text().split()) if index.exists() else set()
    for name in writers.keys() - earlier:
        if (folder / name).exists():
            raise refuse_to_overwrite(folder / name)
    for path in folder.iterdir():
        if path.name in earlier - writers.keys():
            path.unlink()
    write_text(index, "\n".join(sorted(writers)))  # first, so that a report that is cut short still owns its files
    for name, write in writers.items():
        write(folder / name, private=private)


def _probes(folder: Path, comparison: Comparison) -> pd.DataFrame | None:
    if not (folder / "probes.csv").exists():
        return None
    probes = read_table(folder / "probes.csv", ["representation", "classifier", "fingerprint", *tables.PAPER_METRICS])
    probes = probes[probes["fingerprint"] == comparison.rows[0].first["fingerprint"]]
    return probes if len(probes) and comparison.rows[0].split == "test" else None


def _sections(comparison: Comparison, probes: pd.DataFrame | None) -> list[Section]:
    rows = comparison.rows
    drawn = f" Figures show the first {figures.MOST_LINES} rows." if len(rows) > figures.MOST_LINES else ""
    performance = {"table4": tables.performance_table(comparison)}
    if len(rows) == len(rows[0].runs) == 1:
        performance["metrics"] = tables.result_table(rows[0].first)
    sections = [
        Section(
            "Performance (the paper's Table 4)",
            "Mean ± standard deviation over runs. The interval is for AUROC, from resampling patients and seeds.",
            performance,
        ),
        Section(
            "Paired differences",
            "Taken within each fold, on the same patients. An interval that holds zero cannot tell the two apart.",
            {"differences": tables.differences_table(comparison)},
        ),
        Section(
            "Test curves",
            f"Binned, and averaged over runs.{drawn}",
            figures={name: (caption, figures.curve_figure(rows, name)) for name, caption in CURVES.items()},
        ),
        Section(
            "Training (the paper's Figure 4)",
            "A line for each run. Training stops when validation AUROC stalls, and the best epoch is tested.",
            figures={
                f"figure4_{name}": (label, figures.training_figure(rows, name, label))
                for name, label in TRAINING.items()
            },
        ),
        Section(
            "Calibration",
            "Ideal values are slope 1, intercept 0, observed over expected 1 and mean error 0.",
            {"calibration": tables.calibration_table(comparison)},
        ),
        Section(
            "By group",
            "Pooled over folds and averaged over seeds, with 95% intervals. A group of fewer than 11 patients is not "
            "shown, and one with fewer than 11 of either outcome has no figures.",
            {"subgroups": tables.subgroup_table(comparison)},
        ),
        Section(
            "Cohort (the paper's Table 1)",
            tables.end_text(comparison.cohort),
            {
                "table1": tables.counts_table(
                    "Cohort", "Value", {row.label: tables.cohort_counts(row.cohort) for row in rows}
                ),
                "flow": tables.flow_table(comparison.cohort),
                "exclusions": tables.counts_table(
                    "Left out", "Count", {row.label: row.cohort["excluded"] for row in rows}
                ),
                "kept": tables.counts_table("Kept", "Count", {row.label: row.cohort["noted"] for row in rows}),
            },
        ),
    ]
    if probes is not None:
        panels = {
            f"figure5_{metric}": (METRICS[metric], figures.probe_figure(probes, metric))
            for metric in tables.PAPER_METRICS
        }
        note = "Classifiers fitted on frozen representations of training patients, and scored on test patients."
        sections.insert(
            4,
            Section(
                "Representations (the paper's Table 5 and Figure 5)",
                note,
                {"table5": tables.probe_table(probes)},
                dict(panels),
            ),
        )
    if paper.follows_paper(comparison):
        beside = {"paper_table4": paper.beside_table4(comparison), "paper_table1": paper.beside_table1(comparison)}
        note = "The paper's figures are as Yang et al. (2021) print them for the full MIMIC-III, and not mlrl's."
        sections.insert(
            2,
            Section(
                "Beside the paper", note, beside | ({} if probes is None else {"paper_table5": paper.printed_table5()})
            ),
        )
    return [section for section in sections if section.tables or section.figures]
