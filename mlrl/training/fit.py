"""Running a model's stages through Lightning's Trainer, from the start or from the last finished epoch."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from pytorch_lightning.utilities.rank_zero import rank_zero_only

from mlrl.data.datamodule import CohortData
from mlrl.errors import MlrlError
from mlrl.models.base import Descent, ExactFit, Model, Optimizer
from mlrl.training.checkpoints import SafeCheckpoints
from mlrl.training.progress import Epoch, Progress, StageCallback, best_checkpoint, last_checkpoint, write_curves


def is_first_process(settings: Mapping[str, Any]) -> bool:
    """Whether this process writes the run. On one device every process does, whatever rank a launcher gave it."""
    return not _is_launched(settings) or rank_zero_only.rank == 0  # type: ignore[attr-defined]


def _is_launched(settings: Mapping[str, Any]) -> bool:
    """Whether torchrun or Slurm has started the several processes that the trainer settings ask for."""
    one_device = settings.get("devices") == 1 and settings.get("num_nodes", 1) == 1
    several = not one_device or settings.get("strategy", "auto") != "auto"
    under_slurm = SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1
    return several and (TorchElasticEnvironment.detect() or under_slurm)


def fit(
    model: Model,
    data: CohortData,
    optimizer: Optimizer,
    trainer_settings: Mapping[str, Any],
    folder: Path,
    report: Callable[[list[Epoch]], None] | None = None,
    private: bool = False,
) -> Progress:
    """Leaves the model at its best epoch, ready to score. `private` is for curves.csv."""
    checkpoints, last, progress = SafeCheckpoints(), last_checkpoint(folder), Progress()
    resumed_stage, writes = -1, is_first_process(trainer_settings)
    if last.exists():
        saved = checkpoints.load_checkpoint(last)
        model.load_state_dict(saved["state_dict"])
        progress = Progress(**saved["progress"])
        resumed_stage = progress.stage
    for index, stage in enumerate(model.stages()):
        if index < resumed_stage or (index == resumed_stage and progress.stage_finished):
            continue
        if isinstance(stage, ExactFit):
            model.eval()
            stage.fit(data)
            continue
        progress.stage, data.reads = index, stage.reads
        model.begin(stage, optimizer)
        callback = StageCallback(stage, progress, folder, data.seed, optimizer.patience, report, private)
        trainer = make_trainer(trainer_settings, stage, [callback])
        try:
            trainer.fit(model, data, ckpt_path=last if index == resumed_stage else None)
        except SIGTERMException:  # which would exit with status 0
            raise SystemExit(143) from None
        except torch.multiprocessing.ProcessRaisedException as error:
            if "MlrlError: " not in error.msg:
                raise
            raise MlrlError(error.msg.rpartition("MlrlError: ")[2].strip()) from None
        if trainer.world_size > 1 and writes:  # spawned processes changed only their own copy
            progress = Progress(**checkpoints.load_checkpoint(last)["progress"])
    if progress.epochs and writes:
        model.load_state_dict(checkpoints.load_checkpoint(best_checkpoint(folder))["state_dict"])
        write_curves(folder, progress, private)
    model.eval()
    return progress


def make_trainer(settings: Mapping[str, Any], stage: Descent | None, callbacks: list[Any]) -> Trainer:
    arguments = dict(settings)
    if not isinstance(arguments.get("max_epochs"), int) or arguments["max_epochs"] < 1:
        raise MlrlError(f"trainer.max_epochs={arguments.get('max_epochs')} must be a whole number, 1 or more.")
    if stage and stage.epochs:
        arguments |= {"max_epochs": stage.epochs, "limit_val_batches": 0}
    launched = _is_launched(settings)
    if arguments.get("strategy") == "ddp" and not launched:  # plain ddp would run the whole command in each process
        arguments["strategy"] = "ddp_spawn"
    try:
        return Trainer(
            **arguments,
            callbacks=callbacks,
            plugins=[SafeCheckpoints()] if launched else [SafeCheckpoints(), LightningEnvironment()],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
        raise MlrlError(f"Lightning refuses the trainer settings: {error}") from None
