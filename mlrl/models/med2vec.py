"""Med2Vec: Choi et al., Multi-layer Representation Learning for Medical Concepts, KDD 2016."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.base import Descent, ExactFit, NeuralModel, Output, Rate
from mlrl.models.layers import Pooling, at_steps, code_table, kept_codes, multi_hot_times, pool, sample_codes, sum_rows
from mlrl.models.ops import Linear, linear


class Med2Vec(NeuralModel):
    class Settings(errors.Settings):
        width: PositiveInt
        code_dropout: Rate
        pooling: Pooling
        sampled_codes: PositiveInt
        pretraining_epochs: PositiveInt
        pretraining_rate: PositiveFloat

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, settings.width)
        self.code_weight = code_table(len(vocabulary.tokens), settings.width, 0.02)
        self.code_bias = nn.Parameter(torch.zeros(settings.width))
        self.visit_layer = Linear(settings.width, settings.width)
        self.neighbour_softmax = nn.Linear(settings.width, len(vocabulary.tokens))
        nn.init.zeros_(self.head.weight)

    def encode(self, batch: Batch) -> Tensor:
        """[S, width]"""
        kept = kept_codes(batch, self.settings.code_dropout, self.training)
        return at_steps(
            self.visit_layer((multi_hot_times(self.code_weight, batch, kept) + self.code_bias).relu()).relu(), batch
        )

    def forward(self, batch: Batch) -> Output:
        visits = self.encode(batch)
        patient = pool(visits, batch, self.settings.pooling)
        return Output(self.classify(patient), patient, visits)

    def code_vectors(self) -> Tensor:
        return self.code_weight.relu()

    def skip_gram_loss(self, batch: Batch, codes: Tensor, share: Tensor) -> Tensor:
        """The mean of -log p(j | i) over ordered pairs of codes in one visit."""
        table = self.code_vectors()
        distinct = table.index_select(0, batch.distinct_tokens)
        log_total = (linear(distinct, table.index_select(0, codes)) + share.log()).logsumexp(1)
        partners = batch.visit_offsets.diff()[batch.token_visit] - 1
        # The products of all pairs in a visit add up to the square of its sum, less each code's own square.
        products = (
            multi_hot_times(table, batch).square().sum()
            - distinct.square().sum(1).index_select(0, batch.token_rank).sum()
        )
        return ((partners * log_total.index_select(0, batch.token_rank)).sum() - products) / partners.sum().clamp(min=1)

    def neighbour_loss(self, batch: Batch, codes: Tensor, share: Tensor) -> Tensor:
        """The mean of -log p(code | visit) over the codes of the visits just before and after."""
        weight, bias = self.neighbour_softmax.weight, self.neighbour_softmax.bias
        has_next = (batch.steps_back > 0)[:, None]

        def around(visits: Tensor) -> Tensor:
            steps = at_steps(visits, batch)
            return steps.roll(-1, 0) * has_next + (steps * has_next).roll(1, 0)

        visits = self.encode(batch)
        log_total = (
            linear(visits, weight.index_select(0, codes), bias.index_select(0, codes)) + share.log()
        ).logsumexp(1, keepdim=True)
        biases = sum_rows(bias.index_select(0, batch.tokens), batch.token_visit, batch.visit_count)
        logits = (visits * around(multi_hot_times(weight, batch))).sum() + around(biases[:, None]).sum()
        targets = around(batch.visit_offsets.diff()[:, None])
        return ((targets * log_total).sum() - logits) / targets.sum().clamp(min=1)

    def pretraining_loss(self, batch: Batch) -> Tensor:
        sample = sample_codes(batch, len(self.code_weight), self.settings.sampled_codes)
        return self.skip_gram_loss(batch, *sample) + self.neighbour_loss(batch, *sample)

    def stages(self) -> list[ExactFit | Descent]:
        encoder = [self.code_weight, self.code_bias, *self.visit_layer.parameters()]
        pretraining = Descent(
            "codes and neighbours",
            self.pretraining_loss,
            [*encoder, *self.neighbour_softmax.parameters()],
            "histories",
            self.settings.pretraining_epochs,
            self.settings.pretraining_rate,
        )
        outcome = Descent("outcome", self.loss, [*encoder, *self.head.parameters()])
        return [pretraining, ExactFit(self.start_at_base_rate), outcome]


MODEL = Med2Vec
