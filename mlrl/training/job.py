"""One job, from a cohort to a finished run folder."""

import copy
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import Field
from pytorch_lightning.loggers import Logger

from mlrl import __version__
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.fingerprints import fingerprints
from mlrl.cohort.splits import TEST, VAL, is_final
from mlrl.config import (
    A_FILE,
    INHERITED_FILE,
    NOT_THE_JOBS,
    RESULT_FILE,
    RESULT_FORMAT,
    SMALLEST_GROUP,
    SPLITS_FILE,
    shareable_settings,
)
from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError, Settings
from mlrl.evaluation.threshold import ThresholdRule
from mlrl.files import write_json, write_table
from mlrl.isolation import own_random_state, own_trainer_state, seed_everything
from mlrl.models import build_model
from mlrl.models.base import Model, OptimizerSettings, Start
from mlrl.models.checks import initialise_checked
from mlrl.models.ensemble import Ensemble
from mlrl.models.exact import FittedAtOnce
from mlrl.results import CohortDescription, Identity, Result, Training
from mlrl.scoring.calibrate import calibrated
from mlrl.scoring.earlier import Earlier, InitKeys
from mlrl.stored import read_result
from mlrl.training import tracking
from mlrl.training.callbacks import users_callbacks
from mlrl.training.checkpoints import last_checkpoint
from mlrl.training.cross_fitting import cross_fit, cross_fit_without_a_run
from mlrl.training.fit import Fitting, fit
from mlrl.training.folder import claimed, is_finished
from mlrl.training.testing import evaluate, evaluate_before
from mlrl.training.tracking import LoggerSettings, PrivateWandbLogger
from mlrl.training.trainer import check_trainer_settings, is_first_process


class Job(Settings):
    """The whole config of `mlrl train`. Each group that is a dict here is typed by the class that its name chooses."""

    data: dict[str, Any]
    task: dict[str, Any]
    model: dict[str, Any]
    optimizer: OptimizerSettings
    trainer: dict[str, Any]
    callbacks: dict[str, Any] = Field(default_factory=dict)
    logger: LoggerSettings
    seed: int = Field(ge=0, lt=2**31)
    threshold: ThresholdRule
    calibrate: bool
    test: bool
    init: str | None = None
    update: str | None = None
    patients_are_new: bool | None = None
    accept_fields: Any = None
    settings: dict[str, Any]  # all of the above that define an experiment, flat and free of paths

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        values = {key: value for key, value in config.items() if key not in NOT_THE_JOBS}
        values["test"] = values["test"] and not is_final(values["data"]["fold"])
        # An ensemble leaves these keys null, for its members to keep their own.
        optimizer = {key: value for key, value in values["optimizer"].items() if value is not None}
        typed = {
            "optimizer": OptimizerSettings.parse(optimizer, "optimizer"),
            "logger": LoggerSettings.parse(values["logger"], "logger"),
        }
        InitKeys.among(values)  # which types them
        job = cls.parse({"settings": shareable_settings(values), **values, **typed})
        if job.earlier:
            job.settings.update(init=job.earlier.model.checksum()[:8], update=job.earlier.update)
        return job

    @cached_property
    def earlier(self) -> Earlier | None:
        return Earlier.of(dict(self))

    @property
    def only_recalibrates(self) -> bool:
        return self.update == "recalibrate"

    def new_model(self, data: CohortDataModule) -> Model:
        """With the starting weights that this job's seed gives, or those of the model that it starts from."""
        if self.earlier and self.only_recalibrates:
            model = copy.deepcopy(self.earlier.model.module)
            model.configure(self.optimizer, self.threshold, self.seed)
            return model
        with own_random_state():
            seed_everything(self.seed)
            model = build_model(self.model, data.vocabulary, self.optimizer, self.threshold, self.seed)
            earlier = self.earlier
            start = Start(earlier.model.module, earlier.has_the_outcome_of(data.cohort)) if earlier else None
            initialise_checked(model, data, start)
            _check_loads_without_files(model)
        if isinstance(model, Ensemble):
            model.cross_fit = partial(cross_fit_without_a_run, self.trainer)
        return model


def _check_loads_without_files(model: Model) -> None:
    """A saved model keeps no path, so its constructor may not need one."""
    if A_FILE in str(model.hparams["model"]):
        try:
            build_model(model.hparams["model"], model.vocabulary)
        except (OSError, MlrlError) as error:
            raise MlrlError(
                f"{type(model).__name__} could not be loaded again, as a saved model keeps no path ({error}). Read its "
                "files in initialise(data), into its weights or buffers."
            ) from None


def run_job(
    job: Job, cohort: Cohort, description: CohortDescription, folder: Path, group: str, resuming: bool
) -> Result | None:
    """Returns the result, or None in any process but the first. `group` is W&B's."""
    with own_trainer_state():
        check_trainer_settings(job.trainer)
    identity: Identity = {
        "seed": job.seed,
        "fold": cohort.settings.fold,
        "settings": job.settings,
        **fingerprints(cohort),
    }
    if is_finished(folder, identity, resuming):
        return read_result(folder) if is_first_process(job.trainer) else None
    seed_everything(job.seed)
    data, callbacks = CohortDataModule(cohort, job.optimizer.batch_size, job.seed), users_callbacks(job.callbacks)
    model = job.new_model(data)
    if callbacks and isinstance(model, FittedAtOnce):
        print(f"model={job.model['name']} is fitted in one call, so its run has no callbacks.", file=sys.stderr)
    if not is_first_process(job.trainer):
        _fit(job, model, data, Fitting(job.trainer, folder, job.optimizer.patience, callbacks))
        return None

    private = _describes_too_few(job, cohort)
    continues = resuming or last_checkpoint(folder).exists()
    with claimed(folder, identity, job.model_dump(exclude={"settings"}, exclude_unset=True)):
        write_json(folder / "cohort.json", description)
        write_table(folder / SPLITS_FILE, cohort.splits_table(), private=True)
        if job.earlier:
            write_table(folder / INHERITED_FILE, job.earlier.inherited(cohort.records), private=True)
        with _logger(job, cohort, identity, folder, group, private, continues) as logger:
            start = time.perf_counter()
            training = _fit(
                job, model, data, Fitting(job.trainer, folder, job.optimizer.patience, callbacks, logger, private)
            )
            seconds = round(time.perf_counter() - start, 2)
            saved, risks = calibrated(model, data, job.settings, job.calibrate, job.earlier)
            saved.save(folder / "model")
            result: Result = {
                "format": RESULT_FORMAT,
                "model": job.model["name"],
                "data": job.data["name"],
                "task": job.task["name"],
                "question": description["task"],
                **identity,
                "synthetic": saved.card.synthetic,
                "private": private,
                **training,
                "training_seconds": seconds,
                **evaluate(saved, risks, data, job.test, folder),
                "versions": versions(),
            }
            if job.earlier:
                result["origin"] = job.earlier.origin(cohort)
                if job.earlier.has_the_outcome_of(cohort) and job.earlier.answers(cohort):
                    result["before"] = evaluate_before(job.earlier, data, job.test, folder)
            write_json(folder / RESULT_FILE, result, private=private)
            if isinstance(logger, PrivateWandbLogger):
                logger.log_result(result)
    return result


def _fit(job: Job, model: Model, data: CohortDataModule, fitting: Fitting) -> Training:
    if job.only_recalibrates:
        return {"epochs": 0, "best_epoch": 0, "converged": True}
    if isinstance(model, Ensemble):
        members = cross_fit(model, data, replace(fitting, callbacks=(), logger=None))
        converged = all(member["converged"] for member in members)
        return {"epochs": 0, "best_epoch": 0, "converged": converged, "members": members}
    progress = fit(model, data, fitting)
    return {
        "epochs": progress.epochs,
        "best_epoch": progress.best["epoch"] if progress.best else 0,
        "converged": progress.has_converged(fitting.patience, fitting.trainer.get("max_epochs")),
    }


def versions() -> dict[str, str]:
    libraries = ("torch", "pytorch-lightning", "torchmetrics", "numpy")
    return {"mlrl": __version__} | {name: version(name) for name in libraries}


def _describes_too_few(job: Job, cohort: Cohort) -> bool:
    """Whether the run's metrics are those of so few real patients that they must not be shared."""
    scored = (VAL, TEST) if job.test else (VAL,)
    return not cohort.metadata.public and min(map(cohort.patient_count, scored)) < SMALLEST_GROUP


@contextmanager
def _logger(
    job: Job, cohort: Cohort, identity: Identity, folder: Path, group: str, private: bool, continues: bool
) -> Iterator[Logger]:
    """W&B's if it is asked for and starts, and otherwise Lightning's CSV logger."""
    run = None
    if job.logger.name == "wandb":
        config = tracking.wandb_config(identity, cohort.metadata.synthetic)
        public = cohort.metadata.public and cohort.task.is_public
        run_id = tracking.latest_run_id(folder) if continues else None
        run = tracking.start_wandb(job.logger, folder, group, config, public, run_id)
    if run is None:
        yield tracking.csv_logger(folder, private)
        return
    logger = PrivateWandbLogger(run, silent=private)
    try:
        yield logger
    finally:
        logger.finish(failed=not (folder / RESULT_FILE).exists())
