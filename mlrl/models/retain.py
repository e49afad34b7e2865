"""RETAIN: Choi et al., An Interpretable Predictive Model for Healthcare using Reverse Time Attention, NeurIPS 2016."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.base import NeuralModel, Output, Rate
from mlrl.models.layers import (
    at_steps,
    code_table,
    kept_codes,
    multi_hot_times,
    packed_inputs,
    pool,
    softmax_over_visits,
    unpack,
)
from mlrl.models.ops import Linear, batched_linear


class RETAIN(NeuralModel):
    class Settings(errors.Settings):
        width: PositiveInt
        code_dropout: Rate
        dropout: Rate

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        width = settings.width
        super().__init__(settings, vocabulary, width)
        self.embedding = code_table(len(vocabulary.tokens), width, 0.05)
        self.gru_input = Linear(width, 2 * 3 * width)
        self.gru_recurrent = nn.Parameter(torch.empty(2, width, 3 * width).uniform_(-(width**-0.5), width**-0.5))
        self.gru_bias = nn.Parameter(torch.zeros(2, 1, 3 * width))
        self.alpha = Linear(width, 1, bias=False)
        self.beta = Linear(width, width)
        nn.init.constant_(self.beta.bias, 0.5)  # with beta near zero, no gradient would reach the embeddings
        self.dropout = nn.Dropout(settings.dropout)

    def reverse_time_grus(self, visits: Tensor, batch: Batch) -> Tensor:
        """The states of the two GRUs, which both read from the last visit to the first: [S, 2 * width]."""
        states: list[Tensor] = []
        for inputs in packed_inputs(self.gru_input(visits), batch.step_visit[batch.packed[1]].expand(2, -1), batch):
            previous = states[-1][:, : inputs.shape[1]] if states else inputs.new_zeros(())
            recalled = batched_linear(previous, self.gru_recurrent, self.gru_bias) if states else self.gru_bias
            (reset, update, candidate), recalled_parts = inputs.chunk(3, 2), recalled.chunk(3, 2)
            candidate = torch.addcmul(candidate, (reset + recalled_parts[0]).sigmoid(), recalled_parts[2]).tanh()
            states.append(torch.addcmul(candidate, (update + recalled_parts[1]).sigmoid(), previous - candidate))
        return unpack(states, batch.unpacked[1].expand(2, -1))

    def forward(self, batch: Batch) -> Output:
        visits = multi_hot_times(self.embedding, batch, kept_codes(batch, self.settings.code_dropout, self.training))
        for_alpha, for_beta = self.reverse_time_grus(visits, batch).chunk(2, 1)
        alpha = softmax_over_visits(self.alpha(for_alpha), batch)
        weighted = self.beta(for_beta).tanh() * at_steps(visits, batch)
        patient = pool(alpha * weighted, batch)
        return Output(self.classify(self.dropout(patient)), patient, weighted, alpha.squeeze(1))

    def code_vectors(self) -> Tensor:
        return self.embedding


MODEL = RETAIN
