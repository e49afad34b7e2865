"""Finding the finished runs below a folder."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from mlrl.config import BEFORE_FILE, FAILURE_FILE, PREDICTIONS_FILE, RESULT_FILE, RUN_FILE, SPLITS_FILE
from mlrl.errors import MlrlError
from mlrl.evaluation.tested import known_at_horizon
from mlrl.files import read_json, read_table
from mlrl.outputs import is_ours
from mlrl.results import CohortDescription, Result
from mlrl.stored import read_cohort, read_result

RunKey = tuple[Path, bool]


@dataclass(frozen=True)
class Run:
    folder: Path
    result: Result
    is_before: bool = False  # whether this stands for the model that the run started from
    horizon: int | None = None  # whose figures it has in place of the last one's

    @property
    def key(self) -> RunKey:
        return self.folder, self.is_before

    @property
    def before(self) -> Self:
        """The model that it started from, as a run of its own. `result` must have one."""
        untrained: Any = {"epochs": 0, "best_epoch": 0, "training_seconds": 0, "converged": True, "seed": 0}
        return replace(self, result=self.result | untrained | self.result["before"], is_before=True)

    def at(self, horizon: int) -> Self:
        """As if it had asked about that horizon alone."""

        def narrowed(figures: Any) -> Any:
            parts = {key: figures[key] and figures[key]["horizons"][str(horizon)] for key in ("val", "test", "test_ci")}
            return figures | parts | {"threshold": (parts["test"] or parts["val"])["threshold"]}

        result = narrowed(self.result)
        result["smoke_test"] = result["smoke_test"] or bool(result["test"] and not result["test_ci"])
        return replace(
            self,
            result=result | ({"before": narrowed(result["before"])} if "before" in result else {}),
            horizon=horizon,
        )

    def cohort(self) -> CohortDescription:
        return read_cohort(self.folder)

    def curves(self) -> pd.DataFrame | None:
        """The validated epochs, for a model that has any."""
        if not self.result["epochs"] or not (self.folder / "curves.csv").exists():
            return None
        columns = ["epoch", "train_loss", "val_loss", "val_auroc"]
        return read_table(self.folder / "curves.csv", columns).dropna(subset="val_auroc")

    def test_rows(self) -> pd.DataFrame:
        """Of its predictions, at every horizon."""
        name = BEFORE_FILE if self.is_before else PREDICTIONS_FILE
        own = ["label", "probability"] if "auroc" in (self.result["test"] or {}) else []
        predictions = read_table(self.folder / name, ["patient_id", "split", *own])
        return predictions[predictions["split"] == "test"]

    @cached_property
    def test_predictions(self) -> pd.DataFrame:
        """One row for each test sample whose outcome is known."""
        return known_at_horizon(self.test_rows(), self.horizon)

    def patients(self) -> pa.StringArray:
        """The ids of all whom it has split. An external validation knows only those whom it tested."""
        path = self.folder / SPLITS_FILE
        table = read_table(path, ["patient_id"]) if path.exists() else self.test_predictions
        return pa.array(table["patient_id"].unique(), pa.string())


def find_runs(folder: Path) -> list[Run]:
    return [Run(run_folder, read_result(run_folder)) for run_folder in find_run_folders(folder)]


def find_run_folders(folder: Path) -> list[Path]:
    """The finished runs in and below a folder, which must have one. Another program's result.json is passed over."""
    paths = [path for path in sorted(folder.rglob(RESULT_FILE)) if _is_a_runs(path)]
    if not paths:
        raise MlrlError(f"There is no finished run (result.json) in or below {folder}.")
    return [path.parent for path in paths]


def find_failures(folder: Path) -> list[str]:
    """The folders of a sweep's jobs that failed, relative to `folder`."""
    return [str(path.parent.relative_to(folder)) for path in sorted(folder.rglob(FAILURE_FILE)) if _is_a_jobs(path)]


def _is_a_jobs(failure: Path) -> bool:
    """Format 1 gave the file no heading, so there the name of its folder tells."""
    return is_ours(failure, FAILURE_FILE) or failure.parent.match("*-fold?-seed*-????????")


def _is_a_runs(path: Path) -> bool:
    if (path.parent / RUN_FILE).exists() and (path.parent / "cohort.json").exists():
        return True
    content = read_json(path)
    return isinstance(content, dict) and "fingerprint" in content
