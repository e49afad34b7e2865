"""report.html, with its tables as CSV and LaTeX and its figures as PDF."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd

from mlrl.files import locked, read_table, write_table, write_text
from mlrl.outputs import REPORT_OUTPUTS, check_outputs, refuse_to_overwrite
from mlrl.report import figures, rankings, tables
from mlrl.report.answer import answer
from mlrl.report.cautions import report_cautions
from mlrl.report.comparison import Comparison, compare
from mlrl.report.html import write_page
from mlrl.report.outside import ScoreFile, with_outside_scores
from mlrl.report.runs import find_failures, find_run_folders, find_runs
from mlrl.report.sections import Section, sections_of


@dataclass(frozen=True)
class Report:
    path: Path
    comparisons: list[Comparison]


@dataclass(frozen=True)
class Chapter:
    """The page has one for each comparison."""

    title: str
    question: str
    answer: list[str]
    cautions: list[str]
    sections: list[Section]

    @classmethod
    def of(cls, comparison: Comparison, probes: pd.DataFrame | None) -> Self:
        opening = (
            comparison.title,
            comparison.cohort["task"],
            (rankings.answer if comparison.lead.ranks_diagnoses else answer)(comparison),
            report_cautions(comparison),
        )
        return cls(*opening, sections_of(comparison, probes))


def write_report(folder: Path, reference: str | None = None, scores: ScoreFile | None = None) -> Report:
    """The report on the runs in and below a folder, beside any outside `scores`. It is private if any run is."""
    check_outputs(folder, REPORT_OUTPUTS)
    find_run_folders(folder)  # so that a folder with none is left as it is
    with locked(folder / "report", wait=True), figures.styled():  # two sweeps may end at once
        runs = find_runs(folder)
        comparisons, private = compare(runs, reference), any(run.result["private"] for run in runs)
        comparisons = with_outside_scores(comparisons, scores) if scores else comparisons
        chapters = [Chapter.of(comparison, _probes(folder, comparison)) for comparison in comparisons]
        _publish([chapter.sections for chapter in chapters], folder / "report", private)
        write_table(folder / "summary.csv", tables.summary_table(comparisons), private=private)
        write_page(
            folder / "report.html", "report.html", private=private, chapters=chapters, failures=find_failures(folder)
        )
    return Report(folder / "report.html", comparisons)


def _writers(section: Section) -> dict[str, Callable[..., None]]:
    """By the name of each of the section's files, what writes it."""
    writers: dict[str, Callable[..., None]] = {}
    for name, table in section.tables.items():
        writers[f"{name}.tex"] = partial(write_text, text=tables.latex(table))
    for name, table in (section.tables | section.numbers).items():
        writers[f"{name}.csv"] = partial(write_table, table=table)
    for name, (_, figure) in section.figures.items():
        assert figure is not None
        writers[f"{name}.pdf"] = partial(figures.save, figure)
    if section.flow:
        writers["flow.pdf"] = partial(figures.save, figures.flow_figure(section.flow))
    if section.paragraphs:
        writers[f"{section.key}.txt"] = partial(write_text, text="\n\n".join(section.paragraphs.values()) + "\n")
    return writers


def _publish(chapters: list[list[Section]], folder: Path, private: bool) -> None:
    """Write the tables and figures. Only files that an earlier report listed are replaced or removed."""
    writers: dict[str, Callable[..., None]] = {}
    for number, sections in enumerate(chapters, 1):
        prefix = f"{number}-" if len(chapters) > 1 else ""
        for section in sections:
            writers |= {prefix + name: write for name, write in _writers(section).items()}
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
