"""One job, from a cohort to a finished run folder."""

import time
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from mlrl import __version__
from mlrl.arrays import Array
from mlrl.cohort.cohort import Cohort, identify
from mlrl.cohort.splits import SPLIT_NAMES, TEST, VAL
from mlrl.config import RESULT_FILE, RESULT_FORMAT
from mlrl.data.datamodule import CohortData
from mlrl.errors import Settings
from mlrl.evaluation.assessment import assess
from mlrl.evaluation.calibration import Calibration
from mlrl.evaluation.metrics import metrics
from mlrl.evaluation.threshold import ThresholdRule, choose_threshold
from mlrl.files import read_json, write_json, write_table
from mlrl.models import build_model
from mlrl.models.base import Model, Optimizer
from mlrl.sources.records import Records
from mlrl.training.fit import fit, is_first_process, make_trainer
from mlrl.training.folder import claimed, is_finished
from mlrl.training.inputs import usual_fields
from mlrl.training.saved import ModelCard, SavedModel, logits_of
from mlrl.training.tracking import Logger, Tracker


class Job(Settings):
    """The whole config of `mlrl train`. The groups that lower layers own are checked there."""

    data: dict[str, Any]
    task: dict[str, Any]
    model: dict[str, Any]
    optimizer: dict[str, Any]
    trainer: dict[str, Any]
    logger: dict[str, Any]
    seed: int = Field(ge=0, lt=2**31)
    threshold: ThresholdRule
    calibrate: bool
    test: bool


def run_job(
    job: Job,
    cohort: Cohort,
    description: Mapping[str, Any],
    settings: Mapping[str, Any],
    folder: Path,
    group: str,
    resuming: bool,
) -> dict[str, Any] | None:
    """Returns the result, or None in any process but the first. `settings` are the job's, flat and free of paths."""
    optimizer, logger = Optimizer.parse(job.optimizer, "optimizer"), Logger.parse(job.logger, "logger")
    make_trainer(job.trainer, None, [])  # refuses bad settings before anything is written
    identity = {"seed": job.seed, "fold": cohort.settings.fold, "settings": settings, **cohort.fingerprints()}
    if is_finished(folder, identity, resuming):
        return read_json(folder / RESULT_FILE) if is_first_process() else None
    torch.manual_seed(job.seed)
    model, data = build_model(job.model, cohort.vocabulary), CohortData(cohort, optimizer.batch_size, job.seed)
    if not is_first_process():
        fit(model, data, optimizer, job.trainer, folder)
        return None

    names = {group: getattr(job, group)["name"] for group in ("model", "data", "task")}
    result: dict[str, Any] = {"format": RESULT_FORMAT, **names, **identity, "synthetic": cohort.facts.synthetic}
    with claimed(folder, identity, job.model_dump()):
        write_json(folder / "cohort.json", description)
        write_table(folder / "splits.parquet", cohort.splits_table(), private=True)
        shared = {key: result[key] for key in (*names, "seed", "fold", "synthetic", "settings")}
        tracker = Tracker(logger, folder, group, shared, cohort.facts.public and cohort.task.name != "labels")
        try:
            start = time.perf_counter()
            progress = fit(model, data, optimizer, job.trainer, folder, tracker.log_epochs)
            epochs = len(progress.validated)
            result |= {
                "epochs": epochs,
                "best_epoch": progress.best_epoch,
                "converged": not epochs or progress.best_epoch < epochs,
                "training_seconds": round(time.perf_counter() - start, 2),
                **_evaluate_and_save(job, model, data, folder),
                "versions": versions(),
            }
            write_json(folder / RESULT_FILE, result)
            tracker.log_epochs(progress.epochs)
            tracker.log_result(result)
        finally:
            tracker.finish(failed="versions" not in result)
    return result


def versions() -> dict[str, str]:
    return {"mlrl": __version__} | {
        name: version(name) for name in ("torch", "pytorch-lightning", "torchmetrics", "numpy")
    }


def predictions_table(records: Records, last: Array, label: Array, probability: Array, split: int) -> pd.DataFrame:
    return identify(records, last).assign(
        split=SPLIT_NAMES[split], label=label.astype(np.int8), probability=probability
    )


def _evaluate_and_save(job: Job, model: Model, data: CohortData, folder: Path) -> dict[str, Any]:
    cohort, smoke_test = data.cohort, data.cohort.is_smoke_test
    label, logits = np.asarray(data.val.label), logits_of(model, data.val)
    calibration = Calibration.fit(label, logits) if job.calibrate and not smoke_test else Calibration()
    probability = calibration(logits)
    threshold = choose_threshold(job.threshold, label, probability)
    card = ModelCard.model_validate(
        {
            "model": job.model,
            "task": cohort.task.model_copy(update={"path": None}),
            "code_level": job.data["code_level"],
            "features": cohort.facts.features,
            "icd10_mapped": cohort.facts.icd10_mapped,
            "condition_types": job.data.get("condition_types"),
            "max_visits": cohort.settings.max_visits,
            "synthetic": cohort.facts.synthetic,
            "threshold": threshold,
            "calibration": calibration,
            "tokens": cohort.vocabulary.tokens,
            "bins": cohort.vocabulary.bins,
            "usual_fields": usual_fields(cohort),
            "names": {
                token: cohort.facts.names[token] for token in cohort.vocabulary.tokens if token in cohort.facts.names
            },
        }
    )
    saved = SavedModel(card, cohort.vocabulary, model)
    saved.save(folder / "model")
    result = {
        "smoke_test": smoke_test,
        "threshold": threshold,
        "val": metrics(label, probability, threshold),
        "test": None,
        "test_ci": None,
    }
    tables = [predictions_table(cohort.records, data.val.last, label, probability, VAL)]
    if job.test:
        test = data.samples(TEST)
        label, probability = np.asarray(test.label), saved.probabilities(test)
        result |= assess(cohort.records, cohort.task, test.last, label, probability, threshold, smoke_test)
        tables.append(predictions_table(cohort.records, test.last, label, probability, TEST))
    write_table(folder / "predictions.parquet", pd.concat(tables), private=True)
    return result
