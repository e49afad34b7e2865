"""MLRL: Yang, Zheng, Ji and Chen, Neural Processing Letters 53, 2021, doi:10.1007/s11063-021-10449-2."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.base import NeuralModel, Output
from mlrl.models.layers import BiLSTM, CodeAttention, StructuredAttention, code_table, gate_biases
from mlrl.models.ops import Linear


class MLRL(NeuralModel):
    class Settings(errors.Settings):
        width: PositiveInt
        heads: PositiveInt
        hidden: PositiveInt
        hops: PositiveInt
        attention_width: PositiveInt
        penalty: NonNegativeFloat
        embedding_std: PositiveFloat

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, 2 * settings.hidden)
        self.embedding = code_table(len(vocabulary.tokens), settings.width, settings.embedding_std)
        self.code_attention = CodeAttention(settings.width, settings.heads)
        self.lstm_input = Linear(settings.width, 8 * settings.hidden)
        self.lstm_input.bias = gate_biases(settings.hidden)
        self.lstm = BiLSTM(settings.hidden)
        self.visit_attention = StructuredAttention(2 * settings.hidden, settings.attention_width, settings.hops)

    def forward(self, batch: Batch) -> Output:
        return self.read_visits(self.visit_vectors(batch), batch)

    def visit_vectors(self, batch: Batch) -> Tensor:
        # 1. Embed each code: [U, width].
        embeddings = self.embedding.index_select(0, batch.distinct_tokens)
        # 2. Multi-head self-attention among the codes of a visit: [K, width].
        attended = self.code_attention(embeddings, batch)
        # 3. A visit is the sum of its codes' c = ReLU(W_c z + b_c): [V, width].
        return self.code_attention.sum_codes(attended, batch)

    def read_visits(self, visits: Tensor, batch: Batch) -> Output:
        # 4. A bidirectional LSTM over each history: [S, 2 * hidden].
        states = self.lstm(self.lstm_input(visits), batch)
        # 5. Structured self-attention over the visits: [B, 2 * hidden].
        patient, attention, redundancy = self.visit_attention(states, batch)
        # 6. The linear head. 7. The base class adds the penalty to the cross-entropy.
        return Output(self.classify(patient), patient, states, attention, self.settings.penalty * redundancy)

    def visit_vectors_without_each_code(self, batch: Batch) -> Tensor:
        """[K, width], for explanations."""
        return self.code_attention.sums_without_each_code(self.embedding.index_select(0, batch.distinct_tokens), batch)

    def code_vectors(self) -> Tensor:
        return self.embedding


MODEL = MLRL
