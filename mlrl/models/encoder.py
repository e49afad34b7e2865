"""The usual neural model: an encoder of histories under the target's head."""

from dataclasses import dataclass
from typing import Any, get_args

import torch
from torch import Tensor

from mlrl.cohort.target_spec import TargetKind
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.errors import MlrlError
from mlrl.models.base import Output
from mlrl.models.neural import NeuralModel


@dataclass(frozen=True)
class Encoding:
    """What an encoder makes of a batch. `visits` and `attention` may be padded or flat."""

    patient: Tensor  # [B, width]
    visits: Tensor | None = None  # [B, visits, any] or [S, any], for `embed` and `probe`
    attention: Tensor | None = None  # [B, visits] or [S], for `explain`
    penalty: Tensor | float = 0.0  # added to the loss


class EncoderModel(NeuralModel):
    """A subclass implements `encode`, and passes the `width` of its patient vector to this constructor."""

    predicts = get_args(TargetKind)

    def __init__(self, settings: Any, vocabulary: Vocabulary, width: int) -> None:
        super().__init__(settings, vocabulary)
        self.head = self.target.head(width)
        self.time_effect = self.target.time_effect()

    def encode(self, batch: Batch) -> Encoding:
        raise NotImplementedError(f"{type(self).__name__} must implement encode().")

    def head_input(self, patient: Tensor) -> Tensor:
        """The place for dropout or scaling that the head sees and the exported vector does not."""
        return patient

    def forward(self, batch: Batch) -> Output:
        return self.read_out(self.encode(batch), batch)

    def read_out(self, encoding: Encoding, batch: Batch) -> Output:
        patient, visits, attention = encoding.patient, encoding.visits, encoding.attention
        expected = (len(batch), self.head.in_features)
        if patient.shape != expected:
            raise MlrlError(f"encode() gave a patient vector of shape {tuple(patient.shape)}, not {expected}.")
        # Always float32: bfloat16 has so few values that scores would tie.
        with torch.autocast(patient.device.type, enabled=False):
            logits = self.head(self.head_input(patient).to(self.head.weight.dtype))
            logits = logits + self.time_effect(batch)
        if visits is not None and visits.ndim == 3:
            visits = batch.unpad(visits)
        if attention is not None and attention.ndim == 2:
            attention = batch.unpad(attention)
        return Output(logits, patient, visits, attention, encoding.penalty)

    def initialise(self, data: CohortDataModule) -> None:
        """The head starts at the training samples' base rate."""
        self.head.bias.data.copy_(self.target.start(self.time_effect, data.train))
