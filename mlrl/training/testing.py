"""The end of a job: scoring the validation and the test patients."""

from pathlib import Path

import pandas as pd

from mlrl.arrays import Array
from mlrl.cohort.splits import TEST, VAL
from mlrl.config import BEFORE_FILE, PREDICTIONS_FILE
from mlrl.data.datamodule import CohortDataModule
from mlrl.data.histories import Histories
from mlrl.files import write_table
from mlrl.results import Assessment, Evaluation, Figures
from mlrl.scoring.earlier import Earlier
from mlrl.scoring.judging import Judge, judge_of
from mlrl.scoring.saved import SavedModel


def evaluate(model: SavedModel, risks: Array | None, data: CohortDataModule, test: bool, folder: Path) -> Evaluation:
    """Writes the predictions. `risks` are those of the validation samples, as `calibrated` gives them."""
    judge = judge_of(model, data.cohort)
    validated = judge.predictions(VAL, data.val, risks)
    figures = _figures(judge, validated, data.test if test else None, folder / PREDICTIONS_FILE)
    return {"smoke_test": data.cohort.is_smoke_test, **figures, "predictors": judge.predictors(validated, data.val)}


def evaluate_before(earlier: Earlier, data: CohortDataModule, test: bool, folder: Path) -> Figures:
    """The same for the model that the run started from, with its own calibration and threshold."""
    judge = judge_of(earlier.reading(data.cohort), data.cohort)
    validated = judge.predictions(VAL, earlier.within_its_range(data.val))
    return _figures(judge, validated, earlier.within_its_range(data.test) if test else None, folder / BEFORE_FILE)


def _figures(judge: Judge, validated: pd.DataFrame, test: Histories | None, path: Path) -> Figures:
    tables = [validated]
    assessment: Assessment = {"test": None, "test_ci": None}
    if test is not None:
        tables.append(judge.predictions(TEST, test))
        assessment = judge.assess(tables[-1], judge.cohort.is_smoke_test)
    write_table(path, pd.concat(tables), private=True)
    return {"threshold": judge.model.card.threshold, "val": judge.summary(validated), **assessment}
