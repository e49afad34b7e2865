"""The end of a job: saving its model, and scoring the validation and the test patients."""

from pathlib import Path

import pandas as pd

from mlrl.arrays import Array
from mlrl.cohort.splits import TEST, VAL
from mlrl.data.datamodule import CohortDataModule
from mlrl.files import write_table
from mlrl.results import Assessment, Before, Evaluation
from mlrl.scoring.earlier import Earlier
from mlrl.scoring.judging import judge_of
from mlrl.scoring.saved import SavedModel

PREDICTIONS_FILE, BEFORE_FILE = "predictions.parquet", "predictions_before.parquet"


def evaluate(model: SavedModel, risks: Array | None, data: CohortDataModule, test: bool, folder: Path) -> Evaluation:
    """Writes the predictions. `risks` are those of the validation samples, as `calibrated` gives them."""
    judge, smoke_test = judge_of(model, data.cohort), data.cohort.is_smoke_test
    tables = [judge.predictions(VAL, data.val, risks)]
    assessment: Assessment = {"test": None, "test_ci": None}
    if test:
        tables.append(judge.predictions(TEST, data.test))
        assessment = judge.assess(tables[-1], smoke_test)
    write_table(folder / PREDICTIONS_FILE, pd.concat(tables), private=True)
    return {
        "smoke_test": smoke_test,
        "threshold": model.card.threshold,
        "val": judge.summary(tables[0]),
        **assessment,
        "predictors": judge.predictors(tables[0], data.val),
    }


def evaluate_before(earlier: Earlier, data: CohortDataModule, test: bool, folder: Path) -> Before:
    """The same for the model that the run started from, with its own calibration and threshold."""
    model, val = earlier.reading(data.cohort, data.val)
    judge = judge_of(model, data.cohort)
    tables = [judge.predictions(VAL, val)]
    assessment: Assessment = {"test": None, "test_ci": None}
    if test:
        tables.append(judge.predictions(TEST, earlier.reading(data.cohort, data.test)[1]))
        assessment = judge.assess(tables[-1], data.cohort.is_smoke_test)
    write_table(folder / BEFORE_FILE, pd.concat(tables), private=True)
    return {"threshold": model.card.threshold, "val": judge.summary(tables[0]), **assessment}
