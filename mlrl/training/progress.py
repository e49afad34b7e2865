"""The record of a run's epochs, which decides the best one and is written as curves.csv."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import pandas as pd
from pytorch_lightning import Callback, LightningModule, Trainer

from mlrl.errors import MlrlError
from mlrl.files import write_table

CURVES_FILE = "curves.csv"
COLUMNS = ["stage", "epoch", "train_loss", "val_auroc", "val_auprc", "val_loss", "val_f1", "step"]


class Row(TypedDict):
    """One validation, or an epoch that had none."""

    stage: str
    epoch: int  # counted from one within its stage
    step: NotRequired[int]
    train_loss: NotRequired[float]  # of the whole epoch
    val_auroc: NotRequired[float]
    val_auprc: NotRequired[float]
    val_loss: NotRequired[float]
    val_f1: NotRequired[float]


@dataclass
class Progress:
    """The rows of all stages so far."""

    rows: list[Row] = field(default_factory=list)
    stopping: bool = False  # whether a callback had asked the latest stage to stop
    by_loss: bool = False  # where AUROC sees only a part of the target, the validation loss chooses the best row

    @property
    def validated(self) -> list[Row]:
        return [row for row in self.rows if "val_auroc" in row]

    @property
    def best(self) -> Row | None:
        if self.by_loss:
            return min(self.validated, key=lambda row: row["val_loss"], default=None)
        # The loss settles ties, which a perfect AUROC always is.
        return max(self.validated, key=lambda row: (row["val_auroc"], -row["val_loss"]), default=None)

    @property
    def validations_since_best(self) -> int:
        return next((count for count, row in enumerate(reversed(self.validated)) if row is self.best), 0)

    @property
    def epochs(self) -> int:
        """Of the latest stage. Zero for a model that is fitted exactly."""
        return self.rows[-1]["epoch"] if self.rows else 0

    def has_converged(self, patience: int, max_epochs: int | None) -> bool:
        """Whether validation had stopped improving, as opposed to a limit on time or steps cutting training short."""
        if not self.rows:
            return True
        ran_every_epoch = self.epochs == max_epochs
        return self.validations_since_best >= (1 if ran_every_epoch else patience)

    def write(self, folder: Path, private: bool) -> None:
        write_table(folder / CURVES_FILE, pd.DataFrame(self.rows, columns=COLUMNS), private=private)


class RecordProgress(Callback):
    """Adds a stage's rows to `progress`, and keeps it in the checkpoints. It must precede those that read it."""

    def __init__(self, progress: Progress, stage: str, folder: Path, private: bool) -> None:
        self.progress = progress
        self.stage = stage
        self.folder = folder
        self.private = private

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        logged = trainer.callback_metrics
        if logged["val_auroc"].isnan():
            raise MlrlError(
                "The validation samples that were read have one outcome alone. Raise trainer.limit_val_batches."
            )
        row = self._new_row(trainer)
        row["val_auroc"], row["val_auprc"] = float(logged["val_auroc"]), float(logged["val_auprc"])
        row["val_loss"], row["val_f1"] = float(logged["val_loss"]), float(logged["val_f1"])

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        this_epoch = (self.stage, trainer.current_epoch + 1)
        rows = [row for row in self.progress.rows if (row["stage"], row["epoch"]) == this_epoch]
        for row in rows or [self._new_row(trainer)]:
            if "train_loss" in trainer.callback_metrics:  # a training_step of the user's may not log it
                row["train_loss"] = float(trainer.callback_metrics["train_loss"])
        if trainer.is_global_zero:
            self.progress.write(self.folder, self.private)

    def _new_row(self, trainer: Trainer) -> Row:
        self.progress.rows.append(
            {"stage": self.stage, "epoch": trainer.current_epoch + 1, "step": trainer.global_step}
        )
        return self.progress.rows[-1]

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.progress.stopping = trainer.should_stop
        checkpoint["progress"] = asdict(self.progress)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        trainer.should_stop = checkpoint["progress"]["stopping"]  # which Lightning itself forgets
