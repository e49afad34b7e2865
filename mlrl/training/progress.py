"""The callback that records each epoch, stops early, and keeps the best and the last checkpoint.

Lightning's EarlyStopping and ModelCheckpoint end quietly on NaN, and forget on resuming that training had stopped.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from tqdm import tqdm

from mlrl.files import write_table
from mlrl.models.base import Descent, check_finite
from mlrl.training.checkpoints import SafeCheckpoints

Epoch = dict[str, Any]

# The bar below is all that training prints. This stands here because spawned processes import this module too.
for _name in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(_name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=_name)


@dataclass
class Progress:
    stage: int = 0
    stage_finished: bool = False
    epochs: list[Epoch] = field(default_factory=list)

    @property
    def validated(self) -> list[Epoch]:
        return [epoch for epoch in self.epochs if "val_auroc" in epoch]

    @property
    def best_epoch(self) -> int:
        """Counted from one; zero for a model that is fitted exactly."""
        # The loss settles ties, which a perfect AUROC always is.
        best = max(self.validated, key=lambda epoch: (epoch["val_auroc"], -epoch["val_loss"]), default={"epoch": 0})
        return best["epoch"]


def best_checkpoint(folder: Path) -> Path:
    return folder / "checkpoints" / "best.ckpt"


def last_checkpoint(folder: Path) -> Path:
    return folder / "checkpoints" / "last.ckpt"


class StageCallback(Checkpoint):
    def __init__(
        self,
        stage: Descent,
        progress: Progress,
        folder: Path,
        seed: int,
        patience: int,
        report: Callable[[list[Epoch]], None] | None,
        private: bool,
    ) -> None:
        self.stage, self.progress, self.folder = stage, progress, folder
        self.seed, self.patience, self.report, self.private = seed, patience, report, private

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process leaves reporting to its parent."""
        return vars(self) | {"report": None}

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Checkpoints hold no random state, so each epoch's follows from its place in the run.
        place = [self.seed, self.progress.stage, trainer.current_epoch, trainer.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        self.losses: list[torch.Tensor] = []
        self.bar = tqdm(
            desc=f"{self.stage.name}, epoch {trainer.current_epoch + 1}",
            total=trainer.num_training_batches,
            postfix={"best val AUROC": max(e["val_auroc"] for e in self.progress.validated)}
            if self.progress.validated
            else None,
            leave=False,
            disable=None if trainer.is_global_zero else True,
        )

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        self.losses.append(outputs["loss"])
        self.bar.update()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()
        loss = trainer.strategy.reduce(torch.stack(self.losses).mean(), reduce_op="mean")
        check_finite(loss, "The training loss")
        progress, epoch = self.progress, trainer.current_epoch + 1
        measured = {name: float(value) for name, value in trainer.callback_metrics.items()}
        progress.epochs.append({"stage": self.stage.name, "epoch": epoch, "train_loss": float(loss), **measured})
        stalled = self.stage.epochs is None and epoch - progress.best_epoch >= self.patience
        trainer.should_stop = progress.stage_finished = stalled or epoch == trainer.max_epochs
        # The best comes first: if the run dies between the two, resuming repeats this epoch and writes both again.
        if self.stage.epochs is None and progress.best_epoch == epoch and trainer.is_global_zero:
            SafeCheckpoints().save_checkpoint({"state_dict": pl_module.state_dict()}, best_checkpoint(self.folder))
        trainer.save_checkpoint(last_checkpoint(self.folder), weights_only=False)
        if trainer.is_global_zero:
            write_curves(self.folder, progress, self.private)
            if self.report:
                self.report(progress.epochs)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["progress"] = asdict(self.progress)


def write_curves(folder: Path, progress: Progress, private: bool) -> None:
    write_table(folder / "curves.csv", pd.DataFrame(progress.epochs), private=private)
