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
from pytorch_lightning.callbacks import Checkpoint, EarlyStopping, ModelCheckpoint, TQDMProgressBar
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
    """Hides max_steps while a checkpoint is restored. With it set, Lightning would count the saved epoch twice."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.max_steps = trainer.max_steps
        trainer.fit_loop.epoch_loop.max_steps = -1

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.fit_loop.epoch_loop.max_steps = self.max_steps


class QuietWorkers(Callback):
    """A spawned process unpickles its callbacks before Lightning says anything there."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _quiet_worker, ()


def _quiet_worker() -> QuietWorkers:
    quieten_lightning()
    return QuietWorkers()


class AurocEarlyStopping(EarlyStopping):
    """Counts an equal AUROC with a lower loss as an improvement, as Progress does."""

    def __init__(self, progress: Progress, patience: int) -> None:
        super().__init__("val_auroc", mode="max", patience=patience, check_on_train_epoch_end=False)
        self.progress = progress
        if progress.best:
            self.best_score = torch.tensor(progress.best["val_auroc"])
            self.wait_count = progress.validations_since_best

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.progress.validations_since_best == 0:
            self.best_score = torch.tensor(-torch.inf)
        super().on_validation_end(trainer, pl_module)


class BestCheckpoint(ModelCheckpoint):
    """Asks Progress which weights are best, since Lightning forgets that when a run's folder has moved."""

    def __init__(self, progress: Progress, folder: Path) -> None:
        path = best_checkpoint(folder)
        super().__init__(
            path.parent,
            path.stem,
            monitor="val_auroc",
            mode="max",
            save_weights_only=True,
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
        last_batch_of_all = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
        at_a_limit = last_batch_of_all or trainer.global_step == trainer.max_steps
        if at_a_limit or trainer.should_stop:
            trainer.check_val_every_n_epoch = 1  # Lightning validates on stopping, but only in such an epoch
        if at_a_limit:
            trainer.val_check_batch = 1


class StageProgressBar(TQDMProgressBar):
    """One passing line on standard error, which names the stage and counts epochs from one."""

    def __init__(self, stage: str) -> None:
        super().__init__()
        self.stage = stage

    def init_train_tqdm(self) -> Tqdm:
        return Tqdm(
            file=sys.stderr, leave=False, dynamic_ncols=True, disable=self.is_disabled, bar_format=self.BAR_FORMAT
        )

    def init_validation_tqdm(self) -> Tqdm:
        return Tqdm(disable=True)

    def on_train_epoch_start(self, trainer: Trainer, *arguments: Any) -> None:
        super().on_train_epoch_start(trainer, *arguments)
        self.train_progress_bar.set_description(f"{self.stage}, epoch {trainer.current_epoch + 1}")

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        return {name: value for name, value in super().get_metrics(trainer, pl_module).items() if name != "v_num"}


def users_callbacks(config: Mapping[str, Any]) -> list[Callback]:
    """One for each entry under `callbacks`, as Hydra instantiates it. A null entry is left out."""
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
        callbacks.append(callback)
    return callbacks
