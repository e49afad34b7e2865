"""Models that are trained by gradient descent, in one stage or with pretraining before it."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning.plugins.precision import MixedPrecision
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule, Reads
from mlrl.models.base import Model, check_finite
from mlrl.models.transfer import take_over_weights

OUTCOME = "outcome"
OF_THE_OUTCOME = ("head", "time_effect")  # the layers that another outcome has no use for
FINE_TUNING_PACE = 0.1  # for the same outcome, where full steps on a few patients would undo what many have taught
NOT_PRETRAINED = """{} has not been pretrained, so it will do worse than it can. Before this fit, run:
for stage in model.pretraining_stages():
    with model.in_stage(stage):
        Trainer(max_epochs=stage.epochs).fit(model, data)"""


@dataclass(frozen=True)
class TrainingStage:
    """One run of a Trainer: a loss, the weights that it changes, and what it reads."""

    name: str
    loss: Callable[[Batch], Tensor]
    parameters: Sequence[nn.Parameter]  # all others are frozen
    reads: Reads = "samples"
    epochs: int | None = None  # of pretraining; the outcome's are chosen by validation
    learning_rate: float | None = None  # in place of optimizer.learning_rate
    min_steps: int = 1  # in an epoch; a small cohort gets smaller batches than optimizer.batch_size to reach them

    @property
    def is_pretraining(self) -> bool:
        return self.epochs is not None


class NeuralModel(Model):
    """`Trainer.fit` trains it on the outcome or, inside `in_stage`, on that stage's loss. It logs `train_loss`."""

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self._chosen_stage: TrainingStage | None = None
        self._frozen: list[nn.Parameter] = []
        self._pretrained = False
        self.is_fine_tuned = False
        self._pace = 1.0  # times the learning rate

    def start_from(self, earlier: Model, data: CohortDataModule, same_outcome: bool) -> None:
        take_over_weights(self, earlier, self.vocabulary, but=() if same_outcome else OF_THE_OUTCOME)
        self._pretrained = self.is_fine_tuned = True
        self._pace = FINE_TUNING_PACE if same_outcome else 1.0

    def loss(self, batch: Batch) -> Tensor:
        """On the outcome, as a mean over the batch's samples."""
        output = self(batch)
        return self.target.loss(output.logits, batch.targets, batch.target_mask) + output.penalty

    def pretraining_stages(self) -> list[TrainingStage]:
        """The stages to run, in order, before the outcome's. Each has its `epochs`."""
        return []

    def outcome_stage(self) -> TrainingStage:
        return TrainingStage(OUTCOME, self.loss, list(self.parameters()))

    @property
    def stage(self) -> TrainingStage:
        """The one that `Trainer.fit` runs."""
        return self._chosen_stage or self.outcome_stage()

    def training_data(self) -> tuple[Reads, bool, int]:
        """What the datamodule is to serve, whether a large batch may come in parts, and an epoch's fewest steps.

        Pretraining's losses need not be means over samples, and a subclass's own training_step expects one Batch.
        """
        adds_up_parts = type(self).training_step is NeuralModel.training_step
        return self.stage.reads, adds_up_parts and not self.stage.is_pretraining, self.stage.min_steps

    @contextmanager
    def in_stage(self, stage: TrainingStage) -> Iterator[None]:
        self._chosen_stage = stage
        try:
            yield
            self._pretrained = True
        finally:
            self._chosen_stage = None

    def setup(self, stage: str) -> None:
        """Freezes what the training stage leaves alone. `stage` is Lightning's: fit, validate, test or predict."""
        if stage != "fit":
            return
        if not (self._pretrained or self._chosen_stage) and self.pretraining_stages():
            warnings.warn(NOT_PRETRAINED.format(type(self).__name__), stacklevel=2)
        self._unfreeze()  # an interrupted fit has no teardown
        trained = set(self.stage.parameters)
        self._frozen = [weight for weight in self.parameters() if weight.requires_grad and weight not in trained]
        for weight in self._frozen:
            weight.requires_grad_(False)
        self.train()

    def teardown(self, stage: str) -> None:
        self._unfreeze()

    def _unfreeze(self) -> None:
        while self._frozen:
            self._frozen.pop().requires_grad_(True)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._pretrained = True

    def parameter_groups(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """The stage's matrices, which decay, and its vectors, which do not."""
        parameters = self.stage.parameters
        return [p for p in parameters if p.ndim > 1], [p for p in parameters if p.ndim <= 1]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """AdamW, which without weight decay is Adam."""
        stage = self.stage
        matrices, vectors = self.parameter_groups()
        groups = [
            {"params": matrices, "weight_decay": 0.0 if stage.is_pretraining else self.hparams["weight_decay"]},
            {"params": vectors, "weight_decay": 0.0},
        ]
        # The fused kernel unscales gradients itself, so under mixed precision Lightning cannot clip them first.
        trainer = self._trainer
        clips_mixed = trainer and trainer.gradient_clip_val and isinstance(trainer.precision_plugin, MixedPrecision)
        rate = self._pace * (stage.learning_rate or self.hparams["learning_rate"])
        return torch.optim.AdamW(groups, rate, fused=not clips_mixed)

    def training_step(self, batch: Batch | list[Batch], batch_idx: int = 0) -> Tensor:
        parts = [batch] if isinstance(batch, Batch) else batch
        loss = self.loss_over(parts)
        samples = sum(map(len, parts))
        self.log("train_loss", loss, prog_bar=True, on_step=False, on_epoch=True, batch_size=samples, sync_dist=True)
        return loss

    def loss_over(self, parts: list[Batch]) -> Tensor:
        """The stage's loss on a batch that comes in these parts. Only one part's activations are held at a time."""
        loss_of = self.stage.loss
        if len(parts) == 1:
            return loss_of(parts[0])
        losses = []
        for part in parts[:-1]:
            # The backward pass computes it again. The tensor argument tells on which device to repeat its dropout.
            losses.append(checkpoint(lambda part, _: loss_of(part), part, part.targets, use_reentrant=False))
        losses.append(loss_of(parts[-1]))
        samples = sum(map(len, parts))
        return torch.stack([loss * (len(part) / samples) for loss, part in zip(losses, parts, strict=True)]).sum()

    def on_train_epoch_end(self) -> None:
        if "train_loss" in self.trainer.callback_metrics:
            check_finite(self.trainer.callback_metrics["train_loss"], "The training loss")
