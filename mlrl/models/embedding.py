"""The layer through which every neural model reads codes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mlrl.cohort.vocabulary import UNKNOWN, Vocabulary
from mlrl.data.batch import Batch
from mlrl.models.layers import sum_rows
from mlrl.models.ops import full_precision, linear

TERMS = 8  # see `course_terms`
DENSE_ENOUGH = 10  # where visits have a tenth of all quantities, one matrix product is faster than looking each up


def random_table(rows: int, width: int, std: float) -> nn.Parameter:
    table = torch.randn(rows, width) * std
    table[UNKNOWN] = 0  # training seldom meets it, and noise there would move scores
    return nn.Parameter(table)


def course_terms(values: Tensor) -> Tensor:
    """[..., COURSE] to [..., TERMS]. The last six are zero for a single result, and all are for a code with none."""
    first, last, lowest, highest, mean, recent, log_count = values.unbind(-1)
    repeats = (log_count - math.log(2)).clamp(min=0)
    departures = [value - mean for value in (first, last, lowest, highest, recent)]
    details = [mean.square() / 2, *departures, repeats]  # the square lets both a high and a low value be bad
    # At half the mean's scale they are learned more slowly, and so overfit less.
    return torch.stack([mean, *(detail / 2 for detail in details)], -1)


class CodeEmbedding(nn.Module):
    """A vector for each entry of a vocabulary. A code's numbers move it along directions that its test has learned."""

    direction_rows: Tensor

    def __init__(self, vocabulary: Vocabulary, width: int, std: float = 0.05, rows: int | None = None) -> None:
        """`rows` is for a subclass whose table is longer than the vocabulary."""
        super().__init__()
        self.weight = random_table(rows or len(vocabulary), width, std)
        self.directions = None
        if vocabulary.normal_scores:
            self.directions = nn.Parameter(torch.randn(len(vocabulary.normal_scores) * TERMS, width) * std / 2)
            first_row = torch.from_numpy(vocabulary.quantity.clip(min=0)) * TERMS
            self.register_buffer("direction_rows", first_row[:, None] + torch.arange(TERMS), persistent=False)

    def forward(self, codes: Tensor, values: Tensor | None = None) -> Tensor:
        """Vocabulary entries of any shape, with their `values`, to [..., width]. Padding gets a vector too."""
        vectors = self.look_up(codes.flatten())
        if values is not None and self.directions is not None:
            vectors = vectors + self.moves(codes.flatten(), values.flatten(0, -2), self.directions)
        return vectors.view(*codes.shape, self.weight.shape[1])

    def look_up(self, codes: Tensor) -> Tensor:
        """[N] entries to [N, width], as they are with no numbers."""
        return self.weight.index_select(0, codes)

    @torch.no_grad()
    def start_at(self, vectors: Tensor, directions: Tensor | None) -> None:
        """Makes these [vocabulary, width] what `look_up` gives, and these the first of its directions."""
        self.weight.zero_()[: len(vectors)] = vectors
        if self.directions is not None:
            self.directions.zero_()  # so that a new number changes nothing until it is learned
            if directions is not None:
                self.directions[: len(directions)] = directions

    def of_batch(self, batch: Batch) -> BatchEmbedding:
        return BatchEmbedding(self, batch)

    def sum_by_visit(self, batch: Batch, dropout: float = 0.0) -> Tensor:
        """[V, width]: the sum of each visit's code vectors. In training, `dropout` of the codes are left out."""
        weights = None
        if self.training and dropout:
            weights = nn.functional.dropout(self.weight.new_ones(len(batch.tokens)), dropout)
        return self.plus_numbers(sum_by_visit(self.weight, batch.tokens, batch, weights), batch, weights)

    def plus_numbers(self, visits: Tensor, batch: Batch, weights: Tensor | None) -> Tensor:
        """[V, width] sums of codes under `weights` [K], with what the codes' numbers add."""
        if self.directions is None:
            return visits
        terms = course_terms(batch.token_values[batch.measured]).to(self.directions.dtype)
        if weights is not None:
            terms = terms * weights[batch.measured, None]
        rows = self.direction_rows[batch.tokens[batch.measured]]
        if batch.visit_count * len(self.directions) <= DENSE_ENOUGH * terms.numel():
            places = batch.token_visit[batch.measured, None] * len(self.directions) + rows
            table = sum_rows(terms.flatten(), places.flatten(), batch.visit_count * len(self.directions))
            return visits + full_precision(linear(table.view(batch.visit_count, -1), self.directions.T))
        offsets = torch.searchsorted(batch.measured, batch.visit_offsets) * TERMS
        return visits + nn.functional.embedding_bag(
            rows.flatten(),
            self.directions,
            offsets,
            mode="sum",
            per_sample_weights=terms.flatten(),
            include_last_offset=True,
        )

    def moves(self, codes: Tensor, values: Tensor, directions: Tensor) -> Tensor:
        """[N, any]: what the numbers of N codes add, under these `directions` or a linear map of them."""
        terms = course_terms(values).to(directions.dtype)
        return nn.functional.embedding_bag(self.direction_rows[codes], directions, mode="sum", per_sample_weights=terms)


@dataclass(frozen=True)
class BatchEmbedding:
    """The vectors of a batch's K codes, not yet written out."""

    embedding: CodeEmbedding
    batch: Batch

    def through(self, mapping: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """A table of their images under a linear map with no bias, and each code's row [K] of it.

        The map is applied once to each distinct code and direction. Only a code with numbers gets a row of its own.
        """
        embedding, batch, measured = self.embedding, self.batch, self.batch.measured
        table = mapping(embedding.look_up(batch.distinct_tokens))
        if embedding.directions is None:
            return table, batch.token_rank
        directions = full_precision(mapping(embedding.directions))
        moves = embedding.moves(batch.tokens[measured], batch.token_values[measured], directions)
        own = table.index_select(0, batch.token_rank[measured]) + moves
        own_rows = len(table) + torch.arange(len(measured), device=measured.device)
        return torch.cat([table, own]), batch.token_rank.index_put((measured,), own_rows)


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
