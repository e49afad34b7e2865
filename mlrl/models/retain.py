"""RETAIN: Choi et al., An Interpretable Predictive Model for Healthcare using Reverse Time Attention, NeurIPS 2016."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.attention import softmax_over_visits
from mlrl.models.base import Rate
from mlrl.models.embedding import CodeEmbedding
from mlrl.models.encoder import EncoderModel, Encoding
from mlrl.models.layers import at_steps, pool
from mlrl.models.ops import Linear
from mlrl.models.recurrent import recurrent_weights, reverse_time_grus
from mlrl.registry import MODELS


@MODELS.register("retain")
class RETAIN(EncoderModel):
    class Settings(errors.Settings):
        width: PositiveInt
        code_dropout: Rate
        dropout: Rate

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        width = settings.width
        super().__init__(settings, vocabulary, width)
        self.embedding = CodeEmbedding(vocabulary, width, std=0.05)
        self.gru_input = Linear(width, 2 * 3 * width)
        self.gru_recurrent = recurrent_weights(2, width, gates=3)
        self.gru_bias = nn.Parameter(torch.zeros(2, 1, 3 * width))
        self.alpha = Linear(width, 1, bias=False)
        self.beta = Linear(width, width)
        nn.init.constant_(self.beta.bias, 0.5)  # with beta near zero, no gradient would reach the embeddings
        self.dropout = nn.Dropout(settings.dropout)

    def encode(self, batch: Batch) -> Encoding:
        visits = self.embedding.sum_by_visit(batch, self.settings.code_dropout)  # [V, width]
        states = reverse_time_grus(self.gru_input(visits), self.gru_recurrent, self.gru_bias, batch)
        for_alpha, for_beta = states.chunk(2, 1)  # each [S, width]
        alpha = softmax_over_visits(self.alpha(for_alpha), batch)  # [S, 1]
        beta = self.beta(for_beta).tanh()
        weighted = beta * at_steps(visits, batch)
        return Encoding(pool(alpha * weighted, batch), weighted, alpha.squeeze(1))

    def head_input(self, patient: Tensor) -> Tensor:
        return self.dropout(patient)

    def code_vectors(self) -> Tensor:
        return self.embedding.weight
