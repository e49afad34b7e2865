"""From the `trainer` keys to Lightning's Trainer. A key does what Lightning documents, or is refused by name."""

import inspect
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.rank_zero import rank_zero_only

from mlrl.errors import MlrlError
from mlrl.models.neural import TrainingStage
from mlrl.training.callbacks import StageProgressBar
from mlrl.training.checkpoints import SafeCheckpoints

NEEDS_CHECKPOINTS = "a run needs its checkpoints. For a quick trial, set trainer.max_epochs=1"
SCORES_ALL = "the final scores are computed for every sample, outside the Trainer"
REFUSED = {
    "logger": "choose one with logger=",
    "callbacks": "add yours with callbacks=",
    "plugins": "a run brings its own. plugins= imports a file of yours",
    "default_root_dir": "choose the run's folder with hydra.run.dir=",
    "overfit_batches": "it would choose the best epoch on a few batches",
    "use_distributed_sampler": "mlrl shares the samples among processes itself",
    **dict.fromkeys(["fast_dev_run", "barebones"], NEEDS_CHECKPOINTS),
    **dict.fromkeys(["limit_test_batches", "limit_predict_batches", "inference_mode"], SCORES_ALL),
    **dict.fromkeys(
        ["model_registry", "enable_autolog_hparams"], "a run publishes nothing but its settings and metrics"
    ),
}
MAY_NOT_BE_ZERO = ("max_epochs", "max_steps", "limit_train_batches", "limit_val_batches", "check_val_every_n_epoch")
PRECISIONS = ("32-true", "32", "bf16-mixed", "bf16", "16-mixed", "16")
# Pretraining runs for the epochs that its model sets, and is not validated.
OF_THE_OUTCOME_STAGE = (
    "max_epochs", "min_epochs", "max_steps", "min_steps", "val_check_interval", "check_val_every_n_epoch"
)  # fmt: skip


def check_trainer_settings(settings: Mapping[str, Any]) -> None:
    """Refuses bad settings before anything is written."""
    known = inspect.signature(Trainer).parameters
    for key, value in settings.items():
        if key not in known:
            raise MlrlError(f"trainer.{key} is no argument of Lightning's Trainer.")
        if reason := _refusal(key, value, known[key].default):
            raise MlrlError(f"trainer.{key}={value} is refused: {reason}.")
    try:
        _construct(settings, settings, logger=False)
    except MlrlError as error:
        raise _with_culprit(error, settings) from None


def _refusal(key: str, value: Any, default: Any) -> str | None:
    if value is None or (value == default and key != "use_distributed_sampler"):
        return None
    if key in REFUSED:
        return REFUSED[key]
    if key == "enable_checkpointing" and not value:
        return NEEDS_CHECKPOINTS
    if key in MAY_NOT_BE_ZERO and value == 0:
        return "a run must train and validate"
    if key in ("max_epochs", "max_steps", "min_epochs", "min_steps") and not isinstance(value, int):
        return "it must be a whole number"
    if key == "accumulate_grad_batches" and not (isinstance(value, int) and value > 0):
        return "it must be a whole number, 1 or more"
    if key == "max_time" and not isinstance(value, str | Mapping):
        return "write it as DD:HH:MM:SS"
    if key == "val_check_interval" and not (isinstance(value, int | float) and value > 0):
        return "give a number of batches or a share of an epoch, since validating by the clock cannot be repeated"
    if key == "precision" and str(value) not in PRECISIONS:
        return "saved weights are float32, so use 32-true, bf16-mixed or 16-mixed"
    return None


def _with_culprit(error: MlrlError, settings: Mapping[str, Any]) -> MlrlError:
    """Lightning's messages do not always say which argument is wrong. It is the one without which the rest pass."""
    for key, value in reversed(list(settings.items())):
        rest = {other: settings[other] for other in settings if other != key}
        try:
            _construct(rest, rest, logger=False)
        except MlrlError:
            continue
        return MlrlError(f"{error}\nChange trainer.{key}={value}.")
    return error


def make_trainer(
    settings: Mapping[str, Any],
    stage: TrainingStage,
    callbacks: Sequence[Callback],
    logger: Logger | None,
    folder: Path,
) -> Trainer:
    """The Trainer for one stage. `max_time` is left to a Timer among the callbacks, as it spans the stages."""
    defaults = {"enable_progress_bar": sys.stderr.isatty(), "enable_model_summary": False, "num_sanity_val_steps": 0}
    arguments = defaults | {key: value for key, value in settings.items() if key != "max_time"}
    if stage.is_pretraining:
        arguments = {key: value for key, value in arguments.items() if key not in OF_THE_OUTCOME_STAGE}
        arguments |= {"max_epochs": stage.epochs, "limit_val_batches": 0}
    if any(isinstance(callback, ProgressBar) for callback in callbacks):
        arguments["enable_progress_bar"] = True
    elif arguments["enable_progress_bar"]:
        callbacks = [*callbacks, StageProgressBar(stage.name)]
    return _construct(arguments, settings, callbacks=list(callbacks), logger=logger or False, default_root_dir=folder)


def _construct(arguments: Mapping[str, Any], settings: Mapping[str, Any], **ours: Any) -> Trainer:
    # Unless several processes were asked for, a launcher's other tasks are none of this run's business.
    environment = [] if is_launched(settings) else [LightningEnvironment()]
    ours |= {"plugins": [SafeCheckpoints(), *environment], "enable_autolog_hparams": False}
    try:
        trainer = Trainer(**{**arguments, **ours})
        # Lightning's plain ddp would start the whole command again in each process, a sweep included.
        strategy = arguments.get("strategy", "auto")
        is_plain_ddp = re.fullmatch("ddp(_find_unused.*)?", strategy) or (
            strategy == "auto" and trainer.num_devices > 1
        )
        if is_plain_ddp and not is_launched(settings):
            spawning = re.sub("^(ddp|auto)", "ddp_spawn", strategy)
            trainer = Trainer(**{**arguments, **ours, "strategy": spawning})
        return trainer
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise MlrlError(f"Lightning refuses the trainer settings: {error}") from None


def is_first_process(settings: Mapping[str, Any]) -> bool:
    """Whether this process writes the run. On one device every process does, whatever rank a launcher gave it."""
    return not is_launched(settings) or rank_zero_only.rank == 0  # type: ignore[attr-defined]


def is_launched(settings: Mapping[str, Any]) -> bool:
    """Whether torchrun or Slurm has started the several processes that the trainer settings ask for."""
    one_device = settings.get("devices") == 1 and settings.get("num_nodes", 1) == 1
    several = not one_device or settings.get("strategy", "auto") != "auto"
    under_slurm = SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1
    return several and (TorchElasticEnvironment.detect() or under_slurm)
