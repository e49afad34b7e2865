"""What every model is: a LightningModule from a Batch to an Output, fitted in the stages that it declares."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortData, Reads
from mlrl.errors import MlrlError, Settings

Rate = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class Output:
    logit: Tensor  # [B]
    patient: Tensor | None = None  # [B, width]
    visits: Tensor | None = None  # [S, width]
    attention: Tensor | None = None  # [S]
    penalty: Tensor | float = 0.0


class Optimizer(Settings):
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0
    batch_size: PositiveInt = 500
    patience: PositiveInt = 5


@dataclass(frozen=True)
class ExactFit:
    """A stage that needs no Trainer. It is short and repeatable, so an interrupted one starts again."""

    fit: Callable[[CohortData], None]


@dataclass(frozen=True)
class Descent:
    """Gradient descent. With `epochs` it runs that long; without, validation stops it and picks its epoch."""

    name: str
    loss: Callable[[Batch], Tensor]
    parameters: Sequence[nn.Parameter]
    reads: Reads = "samples"
    epochs: int | None = None
    learning_rate: float | None = None


class Model(LightningModule):
    Settings: ClassVar[type[Settings]]

    def __init__(self, settings: Any, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings = settings
        self._validation: list[Tensor] = []

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError

    def stages(self) -> list[ExactFit | Descent]:
        raise NotImplementedError

    def code_vectors(self) -> Tensor | None:
        """[vocabulary, width], for a model that learns them."""
        return None

    def begin(self, stage: Descent, optimizer: Optimizer) -> None:
        self.stage, self.optimizer_settings = stage, optimizer
        self.requires_grad_(False).train()
        for parameter in stage.parameters:
            parameter.requires_grad_()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.optimizer_settings
        decay = 0.0 if self.stage.epochs else settings.weight_decay
        groups = [
            {"params": [p for p in self.stage.parameters if p.ndim > 1], "weight_decay": decay},
            {"params": [p for p in self.stage.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        # Without weight decay AdamW is Adam.
        return torch.optim.AdamW(groups, self.stage.learning_rate or settings.learning_rate, fused=True)

    def training_step(self, batch: Batch | list[Batch]) -> Tensor:
        if isinstance(batch, Batch):
            return self.stage.loss(batch)
        # The backward pass computes each earlier part again, so only one part's activations are held at a time.
        # A tensor among the arguments tells checkpoint on which device to repeat dropout's random numbers.
        losses = [
            checkpoint(lambda part, _: self.stage.loss(part), part, part.label, use_reentrant=False)
            for part in batch[:-1]
        ]
        losses.append(self.stage.loss(batch[-1]))
        samples = sum(map(len, batch))
        return torch.stack([loss * (len(part) / samples) for loss, part in zip(losses, batch, strict=True)]).sum()

    def validation_step(self, batch: Batch) -> None:
        self._validation.append(torch.stack([self(batch).logit.float(), batch.label]))

    def on_validation_epoch_end(self) -> None:
        shares = [torch.cat(self._validation, 1).cpu()]
        self._validation.clear()
        if self.trainer.world_size > 1:
            own, shares = shares[0], shares * self.trainer.world_size
            torch.distributed.all_gather_object(shares, own)
        logit, label = torch.cat(shares, 1).double()
        check_finite(logit, "A validation score")
        self.log_dict(
            {
                "val_auroc": binary_auroc(logit.sigmoid(), label.long()),
                "val_auprc": binary_average_precision(logit.sigmoid(), label.long()),
                "val_loss": nn.functional.binary_cross_entropy_with_logits(logit, label),
            }
        )


class NeuralModel(Model):
    """Adds the head and its loss. One logit with a sigmoid is the same function as a softmax over two classes."""

    def __init__(self, settings: Any, vocabulary: Vocabulary, width: int) -> None:
        super().__init__(settings, vocabulary)
        self.head = nn.Linear(width, 1)

    def classify(self, patient: Tensor) -> Tensor:
        # Always float32: bfloat16 has so few values that scores would tie.
        with torch.autocast(patient.device.type, enabled=False):
            return self.head(patient.to(self.head.weight.dtype)).squeeze(1)

    def loss(self, batch: Batch) -> Tensor:
        output = self(batch)
        return nn.functional.binary_cross_entropy_with_logits(output.logit, batch.label) + output.penalty

    def start_at_base_rate(self, data: CohortData) -> None:
        rate = float(np.mean(np.asarray(data.train.label)))
        nn.init.constant_(self.head.bias, math.log(rate / (1 - rate)))

    def stages(self) -> list[ExactFit | Descent]:
        return [ExactFit(self.start_at_base_rate), Descent("outcome", self.loss, list(self.parameters()))]


def check_finite(values: Tensor, what: str) -> None:
    if not values.isfinite().all():
        raise MlrlError(f"{what} is not finite, so there is no result. Lower optimizer.learning_rate and train again.")
