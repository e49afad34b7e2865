"""A Transformer encoder (Vaswani et al., NeurIPS 2017) over visits that know their order and how long ago they were."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.attention import attend_within_sets, checked_heads
from mlrl.models.base import Rate
from mlrl.models.embedding import CodeEmbedding
from mlrl.models.encoder import EncoderModel, Encoding
from mlrl.models.layers import RECENCIES, at_steps, pool, recency
from mlrl.models.ops import Linear
from mlrl.registry import MODELS


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = checked_heads(width, heads)
        self.qkv = nn.Sequential(nn.LayerNorm(width), Linear(width, 3 * width))
        self.merge = Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), Linear(width, 2 * width), nn.ReLU(), Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(dropout)
        for parameter in (*self.merge.parameters(), *self.feed_forward[-1].parameters()):
            nn.init.zeros_(parameter)  # each block starts as the identity

    def forward(self, steps: Tensor, batch: Batch) -> Tensor:
        mixed = attend_within_sets(self.qkv(steps), batch.by_length, batch.length_groups, self.heads)
        steps = steps.index_add(0, batch.by_length, self.dropout(self.merge(mixed)).to(steps.dtype))
        return steps + self.dropout(self.feed_forward(steps))


@MODELS.register("transformer")
class VisitTransformer(EncoderModel):
    class Settings(errors.Settings):
        width: PositiveInt
        heads: PositiveInt
        layers: PositiveInt
        code_dropout: Rate
        dropout: Rate

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, 2 * settings.width)
        self.embedding = CodeEmbedding(vocabulary, settings.width, std=0.05)
        self.time = Linear(RECENCIES, settings.width)
        self.blocks = nn.ModuleList(
            Block(settings.width, settings.heads, settings.dropout) for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(settings.width)

    def encode(self, batch: Batch) -> Encoding:
        visits = self.embedding.sum_by_visit(batch, self.settings.code_dropout)
        steps = at_steps(visits, batch) + self.time(recency(batch))
        for block in self.blocks:
            steps = block(steps, batch)
        steps = self.norm(steps)
        patient = torch.cat([steps.index_select(0, batch.last_step), pool(steps, batch, "mean")], 1)
        return Encoding(patient, steps)

    def code_vectors(self) -> Tensor:
        return self.embedding.weight
