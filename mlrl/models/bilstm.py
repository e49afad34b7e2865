"""BiLSTM-Soft: a bidirectional LSTM straight on multi-hot visits, with its states aggregated."""

from pydantic import PositiveInt

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.base import NeuralModel, Output, Rate
from mlrl.models.layers import MultiHotBiLSTM, Pooling, pool


class BiLSTMSoft(NeuralModel):
    class Settings(errors.Settings):
        hidden: PositiveInt
        code_dropout: Rate
        pooling: Pooling

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, 2 * settings.hidden)
        self.lstm = MultiHotBiLSTM(len(vocabulary.tokens), settings.hidden, settings.code_dropout)

    def forward(self, batch: Batch) -> Output:
        states = self.lstm(batch)
        patient = pool(states, batch, self.settings.pooling)
        return Output(self.classify(patient), patient, states)


MODEL = BiLSTMSoft
