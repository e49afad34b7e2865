"""Lightning's callbacks, changed just enough to keep a run exact, and those of the user's own."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import (
    Checkpoint,
    EarlyStopping,
    ModelCheckpoint,
    StochasticWeightAveraging,
    TQDMProgressBar,
)
from pytorch_lightning.callbacks.progress.tqdm_progress import Tqdm

from mlrl.errors import MlrlError
from mlrl.isolation import quieten_lightning, seed_everything
from mlrl.training.checkpoints import best_checkpoint, last_checkpoint
from mlrl.training.progress import Progress


class SeedEachEpoch(Callback):
    """Checkpoints hold no random state, so each epoch's follows from its place in the run."""

    def __init__(self, seed: int, stage_number: int) -> None:
        self.seed = seed
        self.stage_number = stage_number

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0:
            place = [self.seed, self.stage_number, trainer.current_epoch, trainer.global_rank]
            seed_everything(int(np.random.SeedSequence(place).generate_state(1)[0]))


class ResumeAtNextEpoch(Callback):
    """Mends two things that Lightning gets wrong on resuming from the end of an epoch.

    With max_steps set it would count that epoch twice, so the limit is hidden while the checkpoint is restored. And a
    checkpoint is written before a scheduler that watches a metric takes its step, so that step is made up for.
    """

    def __init__(self) -> None:
        self.steps_due: dict[int, float] = {}  # by scheduler, the metric's value

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.max_steps = trainer.max_steps
        trainer.fit_loop.epoch_loop.max_steps = -1

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.fit_loop.epoch_loop.max_steps = self.max_steps
        for number, value in self.steps_due.items():
            trainer.lr_scheduler_configs[number].scheduler.step(value)  # type: ignore[arg-type]

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["steps_due"] = {}
        for number, config in enumerate(trainer.lr_scheduler_configs):
            is_due = config.interval == "epoch" and (trainer.current_epoch + 1) % config.frequency == 0
            if config.reduce_on_plateau and is_due and config.monitor in trainer.callback_metrics:
                checkpoint["steps_due"][number] = float(trainer.callback_metrics[config.monitor])

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.steps_due = checkpoint["steps_due"]


class QuietWorkers(Callback):
    """A spawned process unpickles its callbacks before Lightning says anything there."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _quiet_worker, ()


def _quiet_worker() -> QuietWorkers:
    quieten_lightning()
    return QuietWorkers()


class StopAfterBest(EarlyStopping):
    """Counts as an improvement what Progress does, such as an equal AUROC with a lower loss."""

    def __init__(self, progress: Progress, patience: int) -> None:
        monitor, mode = ("val_loss", "min") if progress.by_loss else ("val_auroc", "max")
        super().__init__(monitor, mode=mode, patience=patience, check_on_train_epoch_end=False)
        self.progress = progress
        self.worst_score = self.best_score
        if progress.best:
            self.best_score = torch.tensor(
                progress.best["val_loss"] if progress.by_loss else progress.best["val_auroc"]
            )
            self.wait_count = progress.validations_since_best

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.progress.validations_since_best == 0:
            self.best_score = self.worst_score
        super().on_validation_end(trainer, pl_module)


class BestCheckpoint(ModelCheckpoint):
    """Asks Progress which weights are best, since Lightning forgets that when a run's folder has moved."""

    def __init__(self, progress: Progress, folder: Path, weights_only: bool) -> None:
        path = best_checkpoint(folder)
        super().__init__(
            path.parent,
            path.stem,
            monitor="val_auroc",
            mode="max",
            save_weights_only=weights_only,
            save_on_train_epoch_end=False,
            enable_version_counter=False,
        )
        self.progress = progress

    def check_monitor_top_k(self, trainer: Trainer, current: torch.Tensor | None = None) -> bool:
        return self.progress.validations_since_best == 0


class LastCheckpoint(ModelCheckpoint):
    """After each epoch. If the run dies between the best and this, resuming repeats the epoch and writes both."""

    def __init__(self, folder: Path) -> None:
        path = last_checkpoint(folder)
        super().__init__(path.parent, path.stem, save_on_train_epoch_end=True, enable_version_counter=False)


class ValidateLastWeights(Checkpoint):
    """However training ends, its last weights are validated, so that they may be the best.

    As a Checkpoint it runs after the callbacks that may stop training.
    """

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        epochs_done = trainer.current_epoch + (1 if trainer.is_last_batch else 0)
        at_a_limit = epochs_done == trainer.max_epochs or trainer.global_step == trainer.max_steps
        may_stop = epochs_done >= (trainer.min_epochs or 0) and trainer.global_step >= (trainer.min_steps or 0)
        if at_a_limit or (trainer.should_stop and may_stop):
            # Training ends here, so the intervals have done their work.
            trainer.check_val_every_n_epoch = 1
            trainer.val_check_batch = 1


class StageProgressBar(TQDMProgressBar):
    """One passing line on standard error, which names the stage and counts epochs from one."""

    def __init__(self, stage: str) -> None:
        super().__init__()
        self.stage = stage

    def init_train_tqdm(self) -> Tqdm:
        return Tqdm(
            desc=self.stage,
            file=sys.stderr,
            leave=False,
            dynamic_ncols=True,
            disable=self.is_disabled,
            bar_format=self.BAR_FORMAT,
        )

    def init_validation_tqdm(self) -> Tqdm:
        return Tqdm(disable=True)

    def on_train_epoch_start(self, trainer: Trainer, *arguments: Any) -> None:
        self.train_progress_bar.reset(self.total_train_batches)
        self.train_progress_bar.set_description(f"{self.stage}, epoch {trainer.current_epoch + 1}")

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        return {name: value for name, value in super().get_metrics(trainer, pl_module).items() if name != "v_num"}


def users_callbacks(config: Mapping[str, Any]) -> list[Callback]:
    """One for each entry under `callbacks`, as Hydra instantiates it. A null entry is left out."""
    if "_target_" in config:
        raise MlrlError("A callback needs a name, with its _target_ below it. See conf/callbacks/lr_monitor.yaml.")
    callbacks = []
    for name, entry in config.items():
        if entry is None:
            continue
        if not isinstance(entry, Mapping) or "_target_" not in entry:
            raise MlrlError(
                f"callbacks.{name} needs a _target_, such as pytorch_lightning.callbacks.LearningRateMonitor."
            )
        try:
            callback = instantiate(entry, _convert_="all")
        except InstantiationException as error:
            cause = error.__cause__ or error
            raise MlrlError(
                f"Cannot make callbacks.{name}: {cause}\nIf it is in your own file, add plugins=[FILE.py]."
            ) from None
        if not isinstance(callback, Callback):
            raise MlrlError(f"callbacks.{name} must be a pytorch_lightning.Callback, not {type(callback).__name__}.")
        if isinstance(callback, StochasticWeightAveraging):
            raise MlrlError(
                f"callbacks.{name} is refused: StochasticWeightAveraging's weights are never validated, so a run would "
                "not keep them. Use WeightAveraging."
            )
        callbacks.append(callback)
    return callbacks
