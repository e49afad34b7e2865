"""One hidden layer on the patient's code counts."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.base import NeuralModel, Output, Rate
from mlrl.models.layers import at_steps, code_table, multi_hot_times, pool


class MLP(NeuralModel):
    class Settings(errors.Settings):
        width: PositiveInt
        dropout: Rate

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, settings.width)
        self.weight = code_table(len(vocabulary.tokens), settings.width, 0.02)
        self.bias = nn.Parameter(torch.zeros(settings.width))
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, batch: Batch) -> Output:
        # The layer is linear in the counts, so it can be applied to each visit and summed.
        patient = (pool(at_steps(multi_hot_times(self.weight, batch), batch), batch) + self.bias).relu()
        return Output(self.classify(self.dropout(patient)), patient)

    def code_vectors(self) -> Tensor:
        return self.weight


MODEL = MLP
