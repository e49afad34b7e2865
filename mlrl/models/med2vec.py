"""Med2Vec: Choi et al., Multi-layer Representation Learning for Medical Concepts, KDD 2016."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.base import Rate
from mlrl.models.embedding import CodeEmbedding, sample_codes, sum_by_visit
from mlrl.models.encoder import EncoderModel, Encoding
from mlrl.models.layers import Pooling, at_steps, pool, sum_rows
from mlrl.models.neural import OUTCOME, TrainingStage
from mlrl.models.ops import Linear, linear
from mlrl.registry import MODELS


@MODELS.register("med2vec")
class Med2Vec(EncoderModel):
    class Settings(errors.Settings):
        width: PositiveInt
        code_dropout: Rate
        pooling: Pooling
        sampled_codes: PositiveInt
        pretraining_epochs: PositiveInt
        pretraining_rate: PositiveFloat

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, settings.width)
        self.embedding = CodeEmbedding(vocabulary, settings.width, std=0.02)
        self.code_bias = nn.Parameter(torch.zeros(settings.width))
        self.visit_layer = Linear(settings.width, settings.width)
        self.neighbour_softmax = nn.Linear(settings.width, len(vocabulary))
        nn.init.zeros_(self.head.weight)

    def encode_visits(self, batch: Batch) -> Tensor:
        """[S, width]"""
        codes = (self.embedding.sum_by_visit(batch, self.settings.code_dropout) + self.code_bias).relu()
        return at_steps(self.visit_layer(codes).relu(), batch)

    def encode(self, batch: Batch) -> Encoding:
        visits = self.encode_visits(batch)
        return Encoding(pool(visits, batch, self.settings.pooling), visits)

    def code_vectors(self) -> Tensor:
        return self.embedding.weight.relu()

    def skip_gram_loss(self, batch: Batch, codes: Tensor, share: Tensor) -> Tensor:
        """The mean of -log p(j | i) over ordered pairs of codes in one visit."""
        table = self.code_vectors()
        distinct = table.index_select(0, batch.distinct_tokens)
        log_total = (linear(distinct, table.index_select(0, codes)) + share.log()).logsumexp(1)
        partners = batch.visit_offsets.diff()[batch.token_visit] - 1
        # The products of all pairs in a visit add up to the square of its sum, less each code's own square.
        squared_sums = sum_by_visit(table, batch.tokens, batch).square().sum()
        own_squares = distinct.square().sum(1).index_select(0, batch.token_rank).sum()
        log_totals = (partners * log_total.index_select(0, batch.token_rank)).sum()
        return (log_totals - (squared_sums - own_squares)) / partners.sum().clamp(min=1)

    def neighbour_loss(self, batch: Batch, codes: Tensor, share: Tensor) -> Tensor:
        """The mean of -log p(code | visit) over the codes of the visits just before and after."""
        weight, bias = self.neighbour_softmax.weight, self.neighbour_softmax.bias
        has_next = (batch.steps_back > 0)[:, None]

        def around(visits: Tensor) -> Tensor:
            """[V, any] to [S, any]: the sum over each step's two neighbours."""
            steps = at_steps(visits, batch)
            return steps.roll(-1, 0) * has_next + (steps * has_next).roll(1, 0)

        visits = self.encode_visits(batch)
        sampled_logits = linear(visits, weight.index_select(0, codes), bias.index_select(0, codes))
        log_total = (sampled_logits + share.log()).logsumexp(1, keepdim=True)
        # The logits of the neighbours' codes are linear in their weights, so those are summed first.
        biases = sum_rows(bias.index_select(0, batch.tokens), batch.token_visit, batch.visit_count)
        weights = sum_by_visit(weight, batch.tokens, batch)
        logits = (visits * around(weights)).sum() + around(biases[:, None]).sum()
        targets = around(batch.visit_offsets.diff()[:, None])
        return ((targets * log_total).sum() - logits) / targets.sum().clamp(min=1)

    def pretraining_loss(self, batch: Batch) -> Tensor:
        sample = sample_codes(batch, len(self.vocabulary), self.settings.sampled_codes)
        return self.skip_gram_loss(batch, *sample) + self.neighbour_loss(batch, *sample)

    def pretraining_stages(self) -> list[TrainingStage]:
        stage = TrainingStage(
            name="codes and neighbours",
            loss=self.pretraining_loss,
            parameters=self._parameters_without(self.head, self.time_effect),
            reads="histories",
            epochs=self.settings.pretraining_epochs,
            learning_rate=self.settings.pretraining_rate,
        )
        return [stage]

    def outcome_stage(self) -> TrainingStage:
        return TrainingStage(OUTCOME, self.loss, self._parameters_without(self.neighbour_softmax))

    def _parameters_without(self, *layers: nn.Module) -> list[nn.Parameter]:
        left_out = {parameter for layer in layers for parameter in layer.parameters()}
        return [parameter for parameter in self.parameters() if parameter not in left_out]
