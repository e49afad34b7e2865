"""Deep Patient: Miotto, Li, Kidd and Dudley, Scientific Reports 6, 2016, doi:10.1038/srep26094."""

from collections.abc import Iterable
from functools import partial

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from mlrl import errors
from mlrl.cohort.courses import MEAN
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.models.base import Model, Rate
from mlrl.models.embedding import CodeEmbedding, random_table, sample_codes, sum_by_visit
from mlrl.models.encoder import EncoderModel, Encoding
from mlrl.models.layers import Pooling, at_steps, pool
from mlrl.models.neural import OUTCOME, TrainingStage
from mlrl.models.ops import linear
from mlrl.registry import MODELS


@MODELS.register("deep_patient")
class DeepPatient(EncoderModel):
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
    keeps_scale = False

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, settings.width)
        width, inputs = settings.width, [len(vocabulary)] + [settings.width] * (settings.layers - 1)
        # A sigmoid's slope is a quarter, so weights start four times as large as for a linear unit.
        std = 4 * width**-0.5
        self.embedding = CodeEmbedding(vocabulary, width, std)  # the first layer's weights
        self.deeper_weights = nn.ParameterList(random_table(width, width, std) for _ in inputs[1:])
        self.encoder_biases = nn.ParameterList(torch.zeros(width) for _ in inputs)
        self.decoder_biases = nn.ParameterList(torch.zeros(size) for size in inputs)
        nn.init.constant_(self.decoder_biases[0], -4.0)  # most codes are absent from a visit
        nn.init.zeros_(self.head.weight)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def layer_weight(self, layer: int) -> nn.Parameter:
        """[inputs, width], for both encoding and decoding."""
        return self.deeper_weights[layer - 1] if layer else self.embedding.weight

    def encode_visits(self, batch: Batch, depth: int, noise: float = 0.0) -> Tensor:
        """[V, width] after the first `depth` layers."""
        hidden = (self.embedding.sum_by_visit(batch, noise) + self.encoder_biases[0]).sigmoid()
        for layer in range(1, depth):
            hidden = self._encode_again(hidden, layer)
        return hidden

    def _encode_again(self, hidden: Tensor, layer: int) -> Tensor:
        # Centring on one half only moves the biases, and lets descent converge in a few epochs.
        return linear(hidden - 0.5, self.layer_weight(layer).T, self.encoder_biases[layer]).sigmoid()

    def encode(self, batch: Batch) -> Encoding:
        visits = at_steps(self.encode_visits(batch, self.settings.layers), batch)
        return Encoding(pool(visits - 0.5, batch, self.settings.pooling), visits)

    def head_input(self, patient: Tensor) -> Tensor:
        return (patient - self.mean) / self.spread

    def code_vectors(self) -> Tensor:
        return self.embedding.weight

    def reconstruction_loss(self, layer: int, batch: Batch) -> Tensor:
        """The cross-entropy between a layer's input and its reconstruction from a noisy copy, for each visit."""
        weight, bias, noise = self.layer_weight(layer), self.decoder_biases[layer], self.settings.noise
        if layer:
            clean = self.encode_visits(batch, layer)
            noisy = clean * (torch.rand_like(clean) >= noise)
            logits = linear(self._encode_again(noisy, layer) - 0.5, weight, bias)
            return binary_cross_entropy_with_logits(logits, clean) * clean.shape[1]
        hidden = self.encode_visits(batch, 1, noise) - 0.5
        # Cross-entropy over the vocabulary is the sum of softplus(logit), less the logits of the codes present.
        codes, share = sample_codes(batch, len(weight), self.settings.sampled_codes)
        sampled_logits = linear(hidden, weight.index_select(0, codes), bias.index_select(0, codes))
        everything = (softplus(sampled_logits) * share).sum()
        present = (hidden * sum_by_visit(weight, batch.tokens, batch)).sum() + bias.index_select(0, batch.tokens).sum()
        return (everything - present + self._error_in_numbers(hidden, batch)) / batch.visit_count

    def _error_in_numbers(self, hidden: Tensor, batch: Batch) -> Tensor | float:
        """The squared error of each mean result, decoded along the direction that encoded it."""
        if self.embedding.directions is None:
            return 0.0
        measured = batch.measured
        directions = self.embedding.directions.index_select(0, self.embedding.direction_rows[batch.tokens[measured], 0])
        decoded = (hidden.index_select(0, batch.token_visit[measured]) * directions).sum(1)
        return (decoded - batch.token_values[measured, MEAN]).square().sum() / 2

    def pretraining_stages(self) -> list[TrainingStage]:
        return [
            TrainingStage(
                name=f"autoencoder {layer + 1}",
                loss=partial(self.reconstruction_loss, layer),
                parameters=[
                    *([self.layer_weight(layer)] if layer else self.embedding.parameters()),
                    self.encoder_biases[layer],
                    self.decoder_biases[layer],
                ],
                reads="histories",
                epochs=self.settings.pretraining_epochs,
                learning_rate=self.settings.pretraining_rate,
            )
            for layer in range(self.settings.layers)
        ]

    def outcome_stage(self) -> TrainingStage:
        return TrainingStage(OUTCOME, self.loss, [*self.head.parameters(), *self.time_effect.parameters()])

    def start_from(self, earlier: Model, data: CohortDataModule, same_outcome: bool) -> None:
        """A head that is taken over needs the scale that it was trained on."""
        super().start_from(earlier, data, same_outcome)
        self.keeps_scale = same_outcome
        self.mean.copy_(earlier.get_buffer("mean"))
        self.spread.copy_(earlier.get_buffer("spread"))

    def on_train_start(self) -> None:
        if not (self.stage.is_pretraining or self.keeps_scale):
            self.standardise(
                self.datamodule.train.batches() if self.datamodule else self.trainer.train_dataloader or []
            )

    @torch.no_grad()
    def standardise(self, batches: Iterable[Batch]) -> None:
        """Measures the training samples' patient vectors, which no longer change once pretraining is over."""
        total = squares = torch.zeros(len(self.mean), dtype=torch.float64)
        count = 0
        for batch in batches:
            patient = self.encode(self.on_device(batch)).patient.cpu().double()
            total = total + patient.sum(0)
            squares = squares + patient.square().sum(0)
            count += len(batch)
        mean = total / count
        variance = squares / count - mean**2
        self.mean.copy_(mean)
        self.spread.copy_(variance.clamp(min=1e-8).sqrt())
