"""The layer through which every neural model reads codes."""

import torch
from torch import Tensor, nn

from mlrl.cohort.vocabulary import UNKNOWN
from mlrl.data.batch import Batch
from mlrl.models.layers import sum_rows


class CodeEmbedding(nn.Module):
    """A vector for each entry of a vocabulary."""

    def __init__(self, entries: int, width: int, std: float = 0.05) -> None:
        super().__init__()
        table = torch.randn(entries, width) * std
        table[UNKNOWN] = 0  # training seldom meets it, and noise there would move scores
        self.weight = nn.Parameter(table)

    def forward(self, codes: Tensor) -> Tensor:
        """Vocabulary entries of any shape to [..., width]. Padding gets a vector too, so apply `code_mask`."""
        return self.weight.index_select(0, codes.flatten()).view(*codes.shape, self.weight.shape[1])

    def sum_by_visit(self, batch: Batch, dropout: float = 0.0) -> Tensor:
        """[V, width]: the sum of each visit's code vectors. In training, `dropout` of the codes are left out."""
        weights = None
        if self.training and dropout:
            weights = nn.functional.dropout(self.weight.new_ones(len(batch.tokens)), dropout)
        return sum_by_visit(self.weight, batch.tokens, batch, weights)


def sum_by_visit(table: Tensor, rows: Tensor, batch: Batch, weights: Tensor | None = None) -> Tensor:
    """[V, width]: each visit's multi-hot vector times `table`. `rows` [K] and `weights` [K] are its codes'."""
    return nn.functional.embedding_bag(
        rows, table, batch.visit_offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


def sample_codes(batch: Batch, vocabulary_size: int, count: int) -> tuple[Tensor, Tensor]:
    """Codes and weights whose weighted sum of any function estimates its sum over the vocabulary, without bias.

    Half are drawn evenly and half from the batch, since common codes make up most of such a sum.
    """
    device = batch.tokens.device
    if vocabulary_size <= count:
        return torch.arange(vocabulary_size, device=device), torch.ones(vocabulary_size, device=device)
    seen = sum_rows(torch.ones(len(batch.tokens), device=device), batch.tokens, vocabulary_size)
    chance = seen / max(len(batch.tokens), 1) + 1 / vocabulary_size
    codes = torch.multinomial(chance, count, replacement=True)
    return codes, chance.sum() / (count * chance[codes])
