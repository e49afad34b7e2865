"""MLRL: Yang, Zheng, Ji and Chen, Neural Processing Letters 53, 2021, doi:10.1007/s11063-021-10449-2."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.attention import CodeAttention, StructuredAttention
from mlrl.models.base import Output, VisitVariants
from mlrl.models.embedding import CodeEmbedding
from mlrl.models.encoder import EncoderModel, Encoding
from mlrl.models.ops import Linear
from mlrl.models.recurrent import BiLSTM, gate_biases
from mlrl.registry import MODELS


@MODELS.register("mlrl")
class MLRL(EncoderModel):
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
        self.embedding = CodeEmbedding(vocabulary, settings.width, std=settings.embedding_std)
        self.code_attention = CodeAttention(settings.width, settings.heads)
        self.lstm_input = Linear(settings.width, 8 * settings.hidden)
        self.lstm_input.bias = gate_biases(settings.hidden)
        self.lstm = BiLSTM(settings.hidden)
        self.visit_attention = StructuredAttention(2 * settings.hidden, settings.attention_width, settings.hops)

    def encode(self, batch: Batch) -> Encoding:
        return self.encode_history(self.encode_visits(batch), batch)

    def encode_visits(self, batch: Batch) -> Tensor:
        # 1. Embed each code.
        embeddings = self.embedding.of_batch(batch)
        # 2. Multi-head self-attention among the codes of a visit: [K, width].
        attended = self.code_attention(embeddings, batch)
        # 3. A visit is the sum of its codes' c = ReLU(W_c z + b_c): [V, width].
        return self.code_attention.sum_codes(attended, batch)

    def encode_history(self, visits: Tensor, batch: Batch) -> Encoding:
        # 4. A bidirectional LSTM over each history: [S, 2 * hidden].
        states = self.lstm(self.lstm_input(visits), batch)
        # 5. Structured self-attention over the visits: [B, 2 * hidden].
        patient, attention, redundancy = self.visit_attention(states, batch)
        # 6. EncoderModel puts the linear head on the patient vector.
        # 7. Its loss is the cross-entropy plus this penalty.
        return Encoding(patient, states, attention, penalty=self.settings.penalty * redundancy)

    def code_vectors(self) -> Tensor:
        return self.embedding.weight

    def visit_variants(self, batch: Batch) -> VisitVariants | None:
        """Encoding a visit again for each of its codes would cost the cube of its size."""
        if type(self) is not MLRL:  # a subclass may encode in another way
            return None
        without_code = self.code_attention.sums_without_each_code(self.embedding.of_batch(batch), batch)
        return VisitVariants(self.encode_visits(batch), without_code, self._output_from)

    def _output_from(self, visits: Tensor, batch: Batch) -> Output:
        return self.read_out(self.encode_history(visits, batch), batch)
