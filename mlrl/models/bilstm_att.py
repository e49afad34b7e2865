"""BiLSTM-Att-Soft: a bidirectional LSTM on multi-hot visits, with attention weights over the visits."""

from pydantic import PositiveInt

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.attention import StructuredAttention
from mlrl.models.base import Rate
from mlrl.models.encoder import EncoderModel, Encoding
from mlrl.models.recurrent import MultiHotBiLSTM
from mlrl.registry import MODELS


@MODELS.register("bilstm_att")
class BiLSTMAttention(EncoderModel):
    class Settings(errors.Settings):
        hidden: PositiveInt
        attention_width: PositiveInt
        code_dropout: Rate

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, 2 * settings.hidden)
        self.lstm = MultiHotBiLSTM(vocabulary, settings.hidden, settings.code_dropout)
        self.attention = StructuredAttention(2 * settings.hidden, settings.attention_width, hops=1)

    def encode(self, batch: Batch) -> Encoding:
        states = self.lstm(batch)
        patient, attention, _ = self.attention(states, batch)
        return Encoding(patient, states, attention)
