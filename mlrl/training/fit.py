"""Running a model's stages through Lightning's Trainer, from the start or from the last finished epoch."""

import signal
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Timer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError
from mlrl.isolation import own_trainer_state
from mlrl.models.base import Model
from mlrl.models.exact import FittedAtOnce
from mlrl.models.neural import NeuralModel, TrainingStage
from mlrl.training import callbacks
from mlrl.training.checkpoints import best_checkpoint, last_checkpoint, read_checkpoint
from mlrl.training.migration import upgrade_checkpoints
from mlrl.training.progress import Progress, RecordProgress
from mlrl.training.tracking import PrivateWandbLogger
from mlrl.training.trainer import is_first_process, make_trainer


@dataclass(frozen=True)
class Fitting:
    """How and where a model is fitted."""

    trainer: Mapping[str, Any]  # the `trainer` keys
    folder: Path
    patience: int
    callbacks: Sequence[Callback] = ()  # the user's, which join the outcome stage
    logger: Logger | None = None
    private: bool = False  # for curves.csv


def fit(model: Model, data: CohortDataModule, fitting: Fitting) -> Progress:
    """Leaves the model at its best epoch, ready to score."""
    progress = Progress()
    if isinstance(model, FittedAtOnce):
        model.fit(data)
    elif isinstance(model, NeuralModel):
        with own_trainer_state():
            progress = _fit_stages(model, data, fitting)
        if is_first_process(fitting.trainer):
            model.load_state_dict(read_checkpoint(best_checkpoint(fitting.folder))["state_dict"])
            progress.write(fitting.folder, fitting.private)
    model.eval()
    return progress


def _fit_stages(model: NeuralModel, data: CohortDataModule, fitting: Fitting) -> Progress:
    pretraining = [] if model.is_fine_tuned else model.pretraining_stages()
    stages, last = [*pretraining, model.outcome_stage()], last_checkpoint(fitting.folder)
    names = [stage.name for stage in stages]
    if len(set(names)) < len(names):
        raise MlrlError(f"Each training stage needs a name of its own, and these are {', '.join(names)}.")
    progress = Progress(by_loss=model.vocabulary.target.kind != "yes_or_no")
    first_stage, resume_from, started = 0, None, time.monotonic()
    if last.exists():
        upgrade_checkpoints(model, fitting.folder)
        saved = read_checkpoint(last)
        progress, resume_from = Progress(**saved["progress"]), last
        first_stage = names.index(progress.rows[-1]["stage"])
        if "Timer" in saved["callbacks"]:
            started -= saved["callbacks"]["Timer"]["time_elapsed"]["train"]

    for position, stage in enumerate(stages[first_stage:], first_stage):
        # The number only seeds the stage. Changing it would change what each seed gives.
        number = position if stage.is_pretraining else position + 1
        stage_callbacks = _callbacks(stage, progress, fitting)
        stage_callbacks += [callbacks.SeedEachEpoch(data.seed, number), *_timer(fitting, time.monotonic() - started)]
        if isinstance(fitting.logger, PrivateWandbLogger):
            fitting.logger.stage = stage.name
        trainer = make_trainer(fitting.trainer, stage, stage_callbacks, fitting.logger, fitting.folder)
        with model.in_stage(stage):
            _run(trainer, model, data, resume_from)
        resume_from = None
        if trainer.world_size > 1 and is_first_process(fitting.trainer) and last.exists():
            progress = Progress(**read_checkpoint(last)["progress"])  # spawned processes changed only their own copy
        _check_stage_ran(stage, progress, fitting)
    return progress


def _callbacks(stage: TrainingStage, progress: Progress, fitting: Fitting) -> list[Callback]:
    chosen = [
        callbacks.QuietWorkers(),
        callbacks.ResumeAtNextEpoch(),
        RecordProgress(progress, stage.name, fitting.folder, fitting.private),
    ]
    if not stage.is_pretraining:
        chosen += [
            callbacks.StopAfterBest(progress, fitting.patience),
            *fitting.callbacks,
            callbacks.ValidateLastWeights(),
            # A callback that averages the weights puts its own only into a full checkpoint.
            callbacks.BestCheckpoint(progress, fitting.folder, weights_only=not fitting.callbacks),
        ]
    return [*chosen, callbacks.LastCheckpoint(fitting.folder)]


def _timer(fitting: Fitting, seconds_spent: float) -> list[Callback]:
    """trainer.max_time is for all stages together."""
    if not fitting.trainer.get("max_time"):
        return []
    timer = Timer(fitting.trainer["max_time"])
    timer.load_state_dict({"time_elapsed": {"train": seconds_spent}})
    return [timer]


def _check_stage_ran(stage: TrainingStage, progress: Progress, fitting: Fitting) -> None:
    if not is_first_process(fitting.trainer) or any(row["stage"] == stage.name for row in progress.rows):
        return
    limit = fitting.trainer.get("max_time")
    cause = f"trainer.max_time={limit} ran out" if limit else "A callback stopped training"
    raise MlrlError(
        f"{cause} before the stage '{stage.name}' began, so there is no result. Start again in another folder."
    )


def _run(trainer: Trainer, model: NeuralModel, data: CohortDataModule, resume_from: Path | None) -> None:
    """`trainer.fit`, with errors and signals as the caller would expect them."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(model, data, ckpt_path=resume_from)
    except SIGTERMException:  # which would exit with status 0
        raise SystemExit(143) from None
    except SystemExit as stopped:
        # Lightning answers Ctrl-C by ignoring any further one, and exiting.
        if not isinstance(stopped.__context__, KeyboardInterrupt):
            raise
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None
    except (MisconfigurationException, ValueError) as error:
        if isinstance(error, ValueError) and "val_check_interval" not in str(error):
            raise
        raise MlrlError(f"Lightning refuses the trainer settings: {error}") from None
    except torch.multiprocessing.ProcessRaisedException as error:
        if "MlrlError: " not in error.msg:
            raise
        raise MlrlError(error.msg.rpartition("MlrlError: ")[2].strip()) from None
