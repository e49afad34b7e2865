"""BiLSTM-Soft: a bidirectional LSTM straight on multi-hot visits, with its states aggregated."""

from pydantic import PositiveInt

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.base import Rate
from mlrl.models.encoder import EncoderModel, Encoding
from mlrl.models.layers import Pooling, pool
from mlrl.models.recurrent import MultiHotBiLSTM
from mlrl.registry import MODELS


@MODELS.register("bilstm")
class BiLSTMSoft(EncoderModel):
    class Settings(errors.Settings):
        hidden: PositiveInt
        code_dropout: Rate
        pooling: Pooling

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, 2 * settings.hidden)
        self.lstm = MultiHotBiLSTM(vocabulary, settings.hidden, settings.code_dropout)

    def encode(self, batch: Batch) -> Encoding:
        states = self.lstm(batch)
        patient = pool(states, batch, self.settings.pooling)
        return Encoding(patient, states)
