"""One hidden layer on the patient's code counts."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.base import Rate
from mlrl.models.embedding import CodeEmbedding
from mlrl.models.encoder import EncoderModel, Encoding
from mlrl.models.layers import at_steps, pool
from mlrl.registry import MODELS


@MODELS.register("mlp")
class MLP(EncoderModel):
    class Settings(errors.Settings):
        width: PositiveInt
        dropout: Rate

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, settings.width)
        self.embedding = CodeEmbedding(vocabulary, settings.width, std=0.02)
        self.bias = nn.Parameter(torch.zeros(settings.width))
        self.dropout = nn.Dropout(settings.dropout)

    def encode(self, batch: Batch) -> Encoding:
        # The layer is linear in the counts, so it can be applied to each visit and summed.
        visits = at_steps(self.embedding.sum_by_visit(batch), batch)
        return Encoding((pool(visits, batch) + self.bias).relu())

    def head_input(self, patient: Tensor) -> Tensor:
        return self.dropout(patient)

    def code_vectors(self) -> Tensor:
        return self.embedding.weight
