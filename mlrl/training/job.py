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
from mlrl.cohort.cohort import SMALLEST_GROUP, Cohort
from mlrl.cohort.splits import TEST, VAL
from mlrl.config import RESULT_FILE, RESULT_FORMAT, data_settings
from mlrl.data.datamodule import CohortData
from mlrl.errors import Settings
from mlrl.evaluation.assessment import assess, predictions_table
from mlrl.evaluation.calibration import Calibration
from mlrl.evaluation.metrics import metrics
from mlrl.evaluation.threshold import ThresholdRule, choose_threshold
from mlrl.files import write_json, write_table
from mlrl.models import build_model
from mlrl.models.base import Model, Optimizer
from mlrl.scoring.card import ModelCard
from mlrl.scoring.profile import fit_profile
from mlrl.scoring.saved import SavedModel, logits_of
from mlrl.stored import read_result
from mlrl.training.fit import fit, is_first_process, make_trainer
from mlrl.training.folder import claimed, is_finished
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
        return read_result(folder) if is_first_process(job.trainer) else None
    torch.manual_seed(job.seed)
    model, data = build_model(job.model, cohort.vocabulary), CohortData(cohort, optimizer.batch_size, job.seed)
    if not is_first_process(job.trainer):
        fit(model, data, optimizer, job.trainer, folder)
        return None

    names = {group: getattr(job, group)["name"] for group in ("model", "data", "task")}
    result: dict[str, Any] = {"format": RESULT_FORMAT, **names, **identity, "synthetic": cohort.facts.synthetic}
    private = result["private"] = _describes_too_few(job, cohort)
    with claimed(folder, identity, job.model_dump()):
        write_json(folder / "cohort.json", description)
        write_table(folder / "splits.parquet", cohort.splits_table(), private=True)
        shared = {key: result[key] for key in (*names, "seed", "fold", "synthetic", "settings")}
        tracker = Tracker(logger, folder, group, shared, cohort.facts.public and cohort.task.name != "labels")
        try:
            start = time.perf_counter()
            progress = fit(
                model, data, optimizer, job.trainer, folder, None if private else tracker.log_epochs, private
            )
            epochs = len(progress.validated)
            result |= {
                "epochs": epochs,
                "best_epoch": progress.best_epoch,
                "converged": not epochs or progress.best_epoch < epochs,
                "training_seconds": round(time.perf_counter() - start, 2),
                **_evaluate_and_save(job, settings, model, data, folder),
                "versions": versions(),
            }
            write_json(folder / RESULT_FILE, result, private=private)
            if not private:
                tracker.log_epochs(progress.epochs)
                tracker.log_result(result)
        finally:
            tracker.finish(failed="versions" not in result)
    return result


def versions() -> dict[str, str]:
    return {"mlrl": __version__} | {
        name: version(name) for name in ("torch", "pytorch-lightning", "torchmetrics", "numpy")
    }


def _describes_too_few(job: Job, cohort: Cohort) -> bool:
    """Whether the run's metrics are those of so few real patients that they must not be shared."""
    scored = (VAL, TEST) if job.test else (VAL,)
    return not cohort.facts.public and min(map(cohort.patient_count, scored)) < SMALLEST_GROUP


def _evaluate_and_save(
    job: Job, settings: Mapping[str, Any], model: Model, data: CohortData, folder: Path
) -> dict[str, Any]:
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
            "max_visits": cohort.settings.max_visits,
            "synthetic": cohort.facts.synthetic,
            "threshold": threshold,
            "calibration": calibration,
            "tokens": cohort.vocabulary.tokens,
            "bins": cohort.vocabulary.bins,
            "layout": data_settings(settings, cohort.settings.fold),
            "conventions": cohort.facts.conventions,
            "profile": fit_profile(cohort),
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
        tables.append(predictions_table(cohort.records, test.last, label, probability, TEST))
        result |= assess(tables[-1], cohort.task, threshold, smoke_test)
    write_table(folder / "predictions.parquet", pd.concat(tables), private=True)
    return result
