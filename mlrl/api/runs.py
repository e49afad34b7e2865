"""Describing a cohort, training, and looking at finished runs."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from mlrl.api.request import Data, Folder, Request, as_a_guest, say_nothing, warn_of
from mlrl.cohort.describe import describe, samples_table
from mlrl.commands.train import train_and_report
from mlrl.config import RESULT_FILE
from mlrl.errors import MlrlError
from mlrl.evaluation.rankings import RECALLS
from mlrl.files import read_table
from mlrl.report import comparison, tables
from mlrl.report.console import cohort_text, result_text
from mlrl.report.outside import ScoreFile, with_outside_scores
from mlrl.report.runs import find_runs
from mlrl.results import CohortDescription, Result, flat
from mlrl.stored import read_cohort
from mlrl.training.progress import CURVES_FILE

SHORT_SUMMARY = [
    "data",
    "task",
    "split",
    "runs",
    "auroc",
    "auroc_low",
    "auroc_high",
    "auprc",
    "f1",
    "brier",
    "concordance",
]
PAIRED = ["reference", "difference", "difference_low", "difference_high"]


@dataclass(frozen=True, repr=False)
class CohortSummary:
    """Shown, it is what `mlrl cohort` prints."""

    description: CohortDescription  # as in cohort.json
    samples: pd.DataFrame  # patient_id, visit_id, time, label and split

    def __repr__(self) -> str:
        return cohort_text(self.description, table1=True)


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run or external validation. Shown, it is the short table that the command prints."""

    folder: Path
    result: Result  # as in result.json

    def __repr__(self) -> str:
        return f"{result_text(self.result).strip()}\nFolder: {self.folder}" if self.result else f"Run({self.folder})"

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each metric. The columns are whichever the run has of `val`, `test`, and its interval."""
        columns = {"val": flat(self.result["val"]), "test": flat(self.result["test"])}
        if intervals := flat(self.result["test_ci"]):
            columns["test_low"] = {name: low for name, (low, _) in intervals.items()}
            columns["test_high"] = {name: high for name, (_, high) in intervals.items()}
        return pd.DataFrame({name: values for name, values in columns.items() if values})

    @property
    def predictions(self) -> pd.DataFrame:
        return read_table(self.folder / "predictions.parquet", ["patient_id"])

    @property
    def curves(self) -> pd.DataFrame:
        """The rows of curves.csv. A model that is fitted exactly has none."""
        return read_table(self.folder / CURVES_FILE, ["epoch"]) if self.result["epochs"] else pd.DataFrame()


@as_a_guest()
def cohort(
    *overrides: str, data: Data | None = None, labels: pd.DataFrame | None = None, config_dir: Folder | None = None
) -> CohortSummary:
    """`mlrl cohort`, with the arguments of `train`. It writes nothing."""
    request = Request.of(overrides, config_dir, data, labels)
    built = request.load_cohort(request.compose()[0])
    return CohortSummary(describe(built), samples_table(built))


@as_a_guest()
def train(
    *overrides: str,
    out: Folder | None = None,
    data: Data | None = None,
    labels: pd.DataFrame | None = None,
    config_dir: Folder | None = None,
) -> Run:
    """`mlrl train` with the same overrides, such as train("model=lr", "data=table", "data.path=visits.csv").

    out: the run's folder; a new one under runs/ if not given.
    data: a frame with the columns of a table, a dict of frames as for data=tables, or Records, in place of
        data.path.
    labels: a frame of patient_id, time and label, in place of task.path.
    config_dir: a folder of further YAML files, as for --config-dir.
    """
    request = Request.of(overrides, config_dir, data, labels)
    config, folder = request.compose(out=out)
    finished_earlier = (folder / RESULT_FILE).exists()
    try:
        result = train_and_report(config, folder, request.overrides, request.load_cohort, say_nothing)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"To go on, repeat the call with the further override 'resume={folder}'.")
        raise
    if result is None:  # in a further process of a launcher's, which writes nothing
        return Run(folder, {})  # type: ignore[typeddict-item]
    warn_of(read_cohort(folder)["notes"])
    warn_of([f"{folder} already holds this run, so nothing was trained."] if finished_earlier else [])
    return Run(folder, result)


@as_a_guest()
def compare(
    *runs: Run | Folder | list[Run | Folder], reference: str | None = None, scores: pd.DataFrame | Folder | None = None
) -> pd.DataFrame:
    """A row for each model and setting among these runs, and those in these folders, with paired AUROC differences.

    scores: a frame or a file of outside scores, as for `mlrl report`. Each gets a row too.
    """
    given = [run for entry in runs for run in (entry if isinstance(entry, list) else [entry])]
    if not given:
        raise MlrlError("Give compare some runs, or a folder of them.")
    folders = [run.folder if isinstance(run, Run) else Path(run).expanduser() for run in given]
    found = [run for folder in folders for run in find_runs(folder)]
    comparisons = comparison.compare(found, reference)
    if scores is not None:
        file = ScoreFile.read(scores if isinstance(scores, pd.DataFrame) else Path(scores).expanduser())
        comparisons = with_outside_scores(comparisons, file)
    summary = tables.summary_table(comparisons).set_index("label")
    return summary.reindex(columns=[*SHORT_SUMMARY, *RECALLS, *PAIRED]).dropna(axis="columns", how="all")
