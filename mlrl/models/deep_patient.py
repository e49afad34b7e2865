"""Deep Patient: Miotto, Li, Kidd and Dudley, Scientific Reports 6, 2016, doi:10.1038/srep26094."""

from functools import partial

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortData
from mlrl.models.base import Descent, ExactFit, NeuralModel, Output, Rate
from mlrl.models.layers import Pooling, at_steps, code_table, kept_codes, multi_hot_times, pool, sample_codes
from mlrl.models.ops import linear


class DeepPatient(NeuralModel):
    """Stacked denoising autoencoders with sigmoid units and tied weights, then a classifier on the frozen result."""

    class Settings(errors.Settings):
        width: PositiveInt
        layers: PositiveInt
        noise: Rate
        pooling: Pooling
        sampled_codes: PositiveInt
        pretraining_epochs: PositiveInt
        pretraining_rate: PositiveFloat

    mean: Tensor
    spread: Tensor

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, settings.width)
        width, inputs = settings.width, [len(vocabulary.tokens)] + [settings.width] * (settings.layers - 1)
        # A sigmoid's slope is a quarter, so weights start four times as large as for a linear unit.
        self.weights = nn.ParameterList(code_table(size, width, 4 * width**-0.5) for size in inputs)
        self.encoder_biases = nn.ParameterList(torch.zeros(width) for _ in inputs)
        self.decoder_biases = nn.ParameterList(torch.zeros(size) for size in inputs)
        nn.init.constant_(self.decoder_biases[0], -4.0)  # most codes are absent from a visit
        nn.init.zeros_(self.head.weight)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def encode(self, batch: Batch, depth: int, kept: Tensor | None = None) -> Tensor:
        hidden = (multi_hot_times(self.weights[0], batch, kept) + self.encoder_biases[0]).sigmoid()
        for layer in range(1, depth):
            hidden = self._encode_again(hidden, layer)
        return hidden

    def _encode_again(self, hidden: Tensor, layer: int) -> Tensor:
        # Centring on one half only moves the biases, and lets descent converge in a few epochs.
        return linear(hidden - 0.5, self.weights[layer].T, self.encoder_biases[layer]).sigmoid()

    def forward(self, batch: Batch) -> Output:
        visits = at_steps(self.encode(batch, self.settings.layers), batch)
        patient = pool(visits - 0.5, batch, self.settings.pooling)
        return Output(self.classify((patient - self.mean) / self.spread), patient, visits)

    def reconstruction_loss(self, layer: int, batch: Batch) -> Tensor:
        weight, bias, noise = self.weights[layer], self.decoder_biases[layer], self.settings.noise
        if layer:
            clean = self.encode(batch, layer)
            hidden = self._encode_again(clean * (torch.rand_like(clean) >= noise), layer)
            return binary_cross_entropy_with_logits(linear(hidden - 0.5, weight, bias), clean) * clean.shape[1]
        hidden = self.encode(batch, 1, kept_codes(batch, noise, self.training)) - 0.5
        # Cross-entropy over the vocabulary is the sum of softplus(logit), less the logits of the codes present.
        codes, share = sample_codes(batch, len(weight), self.settings.sampled_codes)
        everything = (
            softplus(linear(hidden, weight.index_select(0, codes), bias.index_select(0, codes))) * share
        ).sum()
        present = (hidden * multi_hot_times(weight, batch)).sum() + bias.index_select(0, batch.tokens).sum()
        return (everything - present) / batch.visit_count

    @torch.no_grad()
    def standardise(self, data: CohortData) -> None:
        total = squares = torch.zeros_like(self.mean, dtype=torch.float64)
        for batch in data.train.batches():
            patient = self(batch).patient.double()
            total, squares = total + patient.sum(0), squares + patient.square().sum(0)
        self.mean.copy_(total / len(data.train))
        self.spread.copy_((squares / len(data.train) - (total / len(data.train)) ** 2).clamp(min=1e-8).sqrt())

    def stages(self) -> list[ExactFit | Descent]:
        autoencoders = [
            Descent(
                f"autoencoder {layer + 1}",
                partial(self.reconstruction_loss, layer),
                parameters,
                "histories",
                self.settings.pretraining_epochs,
                self.settings.pretraining_rate,
            )
            for layer, parameters in enumerate(zip(self.weights, self.encoder_biases, self.decoder_biases, strict=True))
        ]
        classifier = Descent("outcome", self.loss, list(self.head.parameters()))
        return [*autoencoders, ExactFit(self.standardise), ExactFit(self.start_at_base_rate), classifier]

    def code_vectors(self) -> Tensor:
        return self.weights[0]


MODEL = DeepPatient
