"""Attention among the codes of a visit, and over the visits of a sample."""

import torch
from torch import Tensor, nn

from mlrl.data.batch import Batch, Groups
from mlrl.errors import MlrlError
from mlrl.models.attention_kernel import attend_in_chunks
from mlrl.models.embedding import BatchEmbedding
from mlrl.models.layers import pool
from mlrl.models.leave_one_out import sums_without_each_code
from mlrl.models.ops import Linear, full_precision, linear, rows_per_product


def attend_within_sets(table: Tensor, members: Tensor, groups: Groups, heads: int) -> Tensor:
    """softmax(Q K^T / sqrt(depth)) V among the members of each set, for each head, with the heads joined.

    table: [rows, 3 * width] queries, keys and values, side by side.
    members: [N] rows of `table`, set after set.
    groups: the sets' sizes. Sets of one size stack without padding or masks.
    Returns [N, width].
    """
    width = table.shape[1] // 3
    groups = [(size, count) for size, count in groups if size]
    if not groups:
        return table[:0, :width]
    rows_per_group = [size * count for size, count in groups]
    queries, keys, values = (
        part.contiguous().index_select(0, members).split(rows_per_group) for part in full_precision(table).chunk(3, 1)
    )
    joined = []
    with torch.autocast(table.device.type, enabled=False):  # softmaxes stay in float32
        for (size, count), *qkv in zip(groups, queries, keys, values, strict=True):
            query, key, value = (part.view(count, size, heads, -1).transpose(1, 2) for part in qkv)
            mixed = nn.functional.scaled_dot_product_attention(query, key, value)  # [count, heads, size, depth]
            joined.append(mixed.transpose(1, 2).reshape(count * size, width))
    return torch.cat(joined)


def softmax_over_visits(scores: Tensor, batch: Batch) -> Tensor:
    """[S, rows] scores to weights that sum to one within each sample."""
    scores = full_precision(scores)
    owner = batch.step_sample[:, None].expand_as(scores)
    highest = scores.new_zeros(len(batch), scores.shape[1])
    highest = highest.scatter_reduce(0, owner, scores.detach(), "amax", include_self=False)
    weights = (scores - highest.index_select(0, batch.step_sample)).exp()
    return weights / pool(weights, batch).index_select(0, batch.step_sample)


def checked_heads(width: int, heads: int) -> int:
    if width % heads:
        raise MlrlError(f"model.width={width} must be a multiple of model.heads={heads}.")
    return heads


class CodeAttention(nn.Module):
    """The codes of one visit attend to each other, and are then summed."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = checked_heads(width, heads)
        self.qkv = Linear(width, 3 * width, bias=False)
        self.w_o = Linear(width, width, bias=False)
        self.w_c = Linear(width, width)

    def forward(self, embeddings: BatchEmbedding, batch: Batch) -> Tensor:
        """Each code's joined heads [K, width]."""
        table, rows = embeddings.through(self.qkv)
        attend = attend_in_chunks if table.is_cpu else attend_within_sets
        return attend(table, rows, batch.visit_groups, self.heads)

    def sum_codes(self, joined: Tensor, batch: Batch) -> Tensor:
        """The sum of ReLU(W_c W_O joined + b_c) over each visit's codes: [V, width]."""
        visits = joined.new_zeros(batch.visit_count, joined.shape[1])
        if len(joined) < joined.shape[1]:  # with so few codes, joining the two weights would cost more than it saves
            joined, weight = self.w_o(joined), self.w_c.weight
        else:
            weight = self._both_weights()
        rows = rows_per_product(weight)
        # A chunk stays in the cache from the product to the sum, and again on the way back.
        for chunk, owner in zip(joined.split(rows), batch.token_visit.split(rows), strict=True):
            codes = linear(chunk, weight, self.w_c.bias).relu_()
            visits.index_add_(0, owner, full_precision(codes))
        return visits

    def sums_without_each_code(self, embeddings: BatchEmbedding, batch: Batch) -> Tensor:
        """[K, width]"""
        table, rows = embeddings.through(self.qkv)
        return sums_without_each_code(table, rows, batch, self.heads, self._both_weights(), self.w_c.bias)

    def _both_weights(self) -> Tensor:
        """Nothing nonlinear lies between W_O and W_c, so their product does the work of both."""
        return linear(self.w_c.weight, self.w_o.weight.T)


class StructuredAttention(nn.Module):
    """A = softmax(W_2 tanh(W_1 H^T)) over a sample's visits, a row for each hop (Lin et al. 2017)."""

    def __init__(self, width: int, attention_width: int, hops: int) -> None:
        super().__init__()
        self.w_1 = Linear(width, attention_width, bias=False)
        self.w_2 = Linear(attention_width, hops, bias=False)
        self.hop_weights = nn.Parameter(torch.full((hops,), 1 / hops))

    def forward(self, states: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The patient vector [B, width], each visit's mean weight [S], and the mean of |A A^T - I|^2."""
        attention = softmax_over_visits(self.w_2(self.w_1(states).tanh()), batch)
        # Combining the rows of A H equals weighting H by the combined rows of A.
        patient = pool((attention * self.hop_weights).sum(1, keepdim=True) * states, batch)
        overlap = pool(attention[:, :, None] * attention[:, None], batch)
        identity = torch.eye(attention.shape[1], device=overlap.device)
        penalty = (overlap - identity).square().sum((1, 2)).mean()
        return patient, attention.mean(1), penalty
