"""Finding the finished runs below a folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from mlrl.config import FAILURE_FILE, RESULT_FILE, RESULT_FORMAT
from mlrl.errors import MlrlError
from mlrl.files import read_json


@dataclass(frozen=True)
class Run:
    folder: Path
    result: dict[str, Any]

    def cohort(self) -> dict[str, Any]:
        return read_json(self.folder / "cohort.json")

    def curves(self) -> pd.DataFrame | None:
        """The validated epochs, for a model that has any."""
        path = self.folder / "curves.csv"
        return pd.read_csv(path).dropna(subset="val_auroc") if path.exists() else None

    def test_predictions(self) -> pd.DataFrame:
        path = self.folder / "predictions.parquet"
        try:
            with path.open("rb") as file:
                predictions = pd.read_parquet(file)
        except (OSError, pa.ArrowException):
            raise MlrlError(f"{path} is missing or damaged. Restore it, or move its run elsewhere.") from None
        return predictions[predictions["split"] == "test"]


def find_runs(folder: Path) -> list[Run]:
    runs = [Run(path.parent, read_json(path)) for path in sorted(folder.rglob(RESULT_FILE))]
    runs = [run for run in runs if isinstance(run.result, dict) and "fingerprint" in run.result]
    if not runs:
        raise MlrlError(f"There is no finished run (result.json) in or below {folder}.")
    for run in runs:
        if run.result["format"] > RESULT_FORMAT:
            raise MlrlError(f"{run.folder} was written by a newer mlrl. Upgrade mlrl.")
    return runs


def find_failures(folder: Path) -> list[str]:
    return [path.parent.name for path in sorted(folder.rglob(FAILURE_FILE))]
