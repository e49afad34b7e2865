"""report.html, with its tables as CSV and LaTeX and its figures as PDF."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from mlrl.files import write_table, write_text
from mlrl.report import figures, paper, tables
from mlrl.report.comparison import METRICS, Comparison, compare
from mlrl.report.html import write_page
from mlrl.report.runs import find_failures, find_runs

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
    images: dict[str, str] = field(default_factory=dict)


def write_report(folder: Path, reference: str | None = None) -> Report:
    comparisons = compare(find_runs(folder), reference)
    write_table(folder / "summary.csv", tables.summary_table(comparisons), private=False)
    chapters, written = [], set()
    with figures.styled():
        for number, comparison in enumerate(comparisons, 1):
            prefix = f"{number}-" if len(comparisons) > 1 else ""
            sections = _sections(comparison, _probes(folder, comparison))
            for section in sections:
                written |= _publish(section, folder / "report", prefix)
            chapters.append((comparison, [section for section in sections if section.tables or section.images]))
    write_page(folder / "report.html", "report.html", private=False, chapters=chapters, failures=find_failures(folder))
    _remove_outdated(folder / "report", written)
    return Report(folder / "report.html", comparisons)


def _publish(section: Section, folder: Path, prefix: str) -> set[str]:
    section.tables = {name: table for name, table in section.tables.items() if len(table)}
    written = set()
    for name, table in section.tables.items():
        write_table(folder / f"{prefix}{name}.csv", table, private=False)
        write_text(folder / f"{prefix}{name}.tex", tables.latex(table))
        written |= {f"{prefix}{name}.csv", f"{prefix}{name}.tex"}
    for name, (caption, figure) in section.figures.items():
        if figure:
            figures.save(figure, folder / f"{prefix}{name}.pdf")
            section.images[caption] = figures.data_url(figure)
            written.add(f"{prefix}{name}.pdf")
    return written


def _remove_outdated(folder: Path, written: set[str]) -> None:
    """Only files that an earlier report listed are removed, never the user's own."""
    index = folder / ".written"
    earlier = set(index.read_text().split()) if index.exists() else set()
    for path in folder.iterdir():
        if path.name in earlier - written:
            path.unlink()
    write_text(index, "\n".join(sorted(written)))


def _probes(folder: Path, comparison: Comparison) -> pd.DataFrame | None:
    if not (folder / "probes.csv").exists():
        return None
    probes = pd.read_csv(folder / "probes.csv", dtype={"fingerprint": str})
    probes = probes[probes["fingerprint"] == comparison.rows[0].first["fingerprint"]]
    return probes if len(probes) and comparison.rows[0].split == "test" else None


def _sections(comparison: Comparison, probes: pd.DataFrame | None) -> list[Section]:
    rows, cohort = comparison.rows, comparison.cohort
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
            "By sex and age",
            "From each model's first run, with 95% intervals where each outcome has ten patients. Groups of fewer "
            "than 11 patients are not shown.",
            {"subgroups": tables.subgroup_table(comparison)},
        ),
        Section(
            "Cohort (the paper's Table 1)",
            tables={
                "table1": tables.cohort_table(cohort),
                "exclusions": tables.counts_table("Left out", cohort["excluded"]),
                "kept": tables.counts_table("Kept", cohort["noted"]),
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
    return sections
