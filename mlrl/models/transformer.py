"""A Transformer encoder (Vaswani et al., NeurIPS 2017) over visits that know their order and how long ago they were."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mlrl import errors
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.base import NeuralModel, Output, Rate
from mlrl.models.layers import (
    RECENCIES,
    at_steps,
    checked_heads,
    code_table,
    kept_codes,
    multi_hot_times,
    pool,
    recency,
)
from mlrl.models.ops import Linear, attend_within_sets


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


class VisitTransformer(NeuralModel):
    class Settings(errors.Settings):
        width: PositiveInt
        heads: PositiveInt
        layers: PositiveInt
        code_dropout: Rate
        dropout: Rate

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, 2 * settings.width)
        self.embedding = code_table(len(vocabulary.tokens), settings.width, 0.05)
        self.time = Linear(RECENCIES, settings.width)
        self.blocks = nn.ModuleList(
            Block(settings.width, settings.heads, settings.dropout) for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, batch: Batch) -> Output:
        visits = multi_hot_times(self.embedding, batch, kept_codes(batch, self.settings.code_dropout, self.training))
        steps = at_steps(visits, batch) + self.time(recency(batch))
        for block in self.blocks:
            steps = block(steps, batch)
        steps = self.norm(steps)
        patient = torch.cat([steps.index_select(0, batch.last_step), pool(steps, batch, "mean")], 1)
        return Output(self.classify(patient), patient, steps)

    def code_vectors(self) -> Tensor:
        return self.embedding


MODEL = VisitTransformer
