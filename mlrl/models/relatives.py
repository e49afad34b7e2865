"""What a token shares with others: an ICD code its parents, and a bin of a number its place on the scale."""

import numpy as np
import torch
from torch import Tensor, nn

from mlrl.cohort.lineage import ancestors
from mlrl.cohort.vocabulary import UNKNOWN, Vocabulary, bin_names
from mlrl.models.embedding import CodeEmbedding
from mlrl.sources.chapters import chapter_of

RELATIVES = 4  # the token itself and three shared rows; a detailed vocabulary may need more


class RelatedCodeEmbedding(CodeEmbedding):
    """A token's vector is its own row of the table plus, weighted by `sharing`, the rows of its relatives."""

    rows: Tensor
    shares: Tensor

    def __init__(self, vocabulary: Vocabulary, width: int, std: float, sharing: float) -> None:
        rows, shares, size = relatives(vocabulary)
        shares[:, 1:] *= sharing
        super().__init__(vocabulary, width, std, rows=size)
        self.register_buffer("rows", rows)
        self.register_buffer("shares", shares)

    def look_up(self, codes: Tensor) -> Tensor:
        rows, shares = self.rows[codes], self.shares[codes]
        return nn.functional.embedding_bag(rows, self.weight, mode="sum", per_sample_weights=shares)

    @torch.no_grad()
    def start_at(self, vectors: Tensor, directions: Tensor | None) -> None:
        super().start_at(vectors, directions)
        # A token's row may also count in those below it. Each pass takes that out for one more level of the tree.
        for _ in range(self.rows.shape[1]):
            self.weight[: len(vectors)] += vectors - self.look_up(torch.arange(len(vectors)))


def relatives(vocabulary: Vocabulary) -> tuple[Tensor, Tensor, int]:
    """For each token, rows [vocabulary, any] of a table and their weights; and how many rows that table needs."""
    shared: dict[str, list[tuple[str, float]]] = {}
    for field, edges in vocabulary.bins.items():
        for name, place in zip(bin_names(field, edges), np.linspace(-1, 1, len(edges) + 1), strict=True):
            shared[name] = [(f"{field} slope", 2 * place), (f"{field} curve", 2 * place**2 - 1)]
    for token in vocabulary.tokens:
        if vocabulary.detailed and (groups := ancestors(token)):
            shared[token] = [(group, 1.0) for group in groups]
        elif chapter_of(token):  # three levels, none of which is a token's own row
            shared[token] = [(f"above {group}", 1.0) for group in ancestors(token)[: RELATIVES - 1]]
    row_of = {token: row for row, token in enumerate(vocabulary.tokens)}
    shape = len(row_of), max([RELATIVES, *(1 + len(others) for others in shared.values())])
    rows, weights = np.full(shape, UNKNOWN), np.zeros(shape, np.float32)
    for row, token in enumerate(vocabulary.tokens):
        for slot, (name, weight) in enumerate([(token, 1.0), *shared.get(token, [])]):
            rows[row, slot], weights[row, slot] = row_of.setdefault(name, len(row_of)), weight
    return torch.from_numpy(rows), torch.from_numpy(weights), len(row_of)
