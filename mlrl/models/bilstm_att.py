"""BiLSTM-Att-Soft: a bidirectional LSTM on multi-hot visits, with attention weights over the visits."""

from pydantic import PositiveInt

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.base import NeuralModel, Output, Rate
from mlrl.models.layers import MultiHotBiLSTM, StructuredAttention


class BiLSTMAttention(NeuralModel):
    class Settings(errors.Settings):
        hidden: PositiveInt
        attention_width: PositiveInt
        code_dropout: Rate

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, 2 * settings.hidden)
        self.lstm = MultiHotBiLSTM(len(vocabulary.tokens), settings.hidden, settings.code_dropout)
        self.attention = StructuredAttention(2 * settings.hidden, settings.attention_width, hops=1)

    def forward(self, batch: Batch) -> Output:
        states = self.lstm(batch)
        patient, attention, _ = self.attention(states, batch)
        return Output(self.classify(patient), patient, states, attention)


MODEL = BiLSTMAttention
