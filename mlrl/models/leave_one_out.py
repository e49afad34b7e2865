"""MLRL's visit vectors with each code left out in turn, without encoding the visit again for each.

Without code j, a head gives code i (mixed_i - a_ij v_j) / (1 - a_ij). The projection that follows is linear, so it is
applied to mixed_i and v_j once, and each pair only weighs the results. The work grows with the square of a visit's
size, not with its cube. In the shapes, i and j run over the codes of a set.
"""

import torch
from torch import Tensor

from mlrl.data.batch import Batch
from mlrl.models.attention_kernel import chunks_of_sets

ROWS_PER_CHUNK, TILE = 256, 48  # so that the pairs' vectors stay in the cache


def sums_without_each_code(
    table: Tensor, members: Tensor, batch: Batch, heads: int, weight: Tensor, bias: Tensor
) -> Tensor:
    """[K, width]: the sum of ReLU(weight joined_i + bias) over the rest of each code's visit.

    `table` holds queries, keys and values side by side, and `members` [K] each code's row of it.
    """
    sums, by_head = table.new_zeros(len(batch.tokens), len(weight)), weight.T.unflatten(0, (heads, -1))

    def project(values: Tensor) -> Tensor:
        return torch.einsum("shid,hdw->sihw", values, by_head)

    for rows, sets, qkv in chunks_of_sets(table, members, batch.visit_groups, heads, ROWS_PER_CHUNK):
        queries, keys, values = qkv.unflatten(1, (sets, heads))  # each [sets, heads, size, depth]
        size, depth = qkv.shape[2:]
        if size == 1:
            continue
        tiles, places = [slice(start, start + TILE) for start in range(0, size, TILE)], torch.arange(size)
        lost, total = project(values).contiguous(), sums[rows].unflatten(0, (sets, size))
        for i in tiles:
            scores = queries[:, :, i] @ keys.mT * depth**-0.5  # [sets, heads, i, j]
            # Only the largest weight can be near 1, where the formula cancels. It gets a softmax of its own.
            largest, other = places == scores.argmax(3, keepdim=True), places != places[i, None]
            attention, without_largest = scores.softmax(3), scores.masked_fill(largest, -torch.inf).softmax(3)
            stretch = (1 - attention).reciprocal().masked_fill(largest, 0)
            mixed = project(attention @ values)
            kept = torch.cat([mixed, project(without_largest @ values), bias.expand_as(mixed[:, :, :1])], 2)
            kept_share = torch.cat([stretch, largest, torch.ones_like(stretch[:, :1])], 1) * other
            kept_share = kept_share.permute(0, 2, 3, 1).contiguous()  # [sets, i, j, 2 * heads + 1]
            lost_share = (stretch * attention * other).permute(0, 3, 2, 1).contiguous()  # [sets, j, i, heads]
            for j in tiles:
                codes = (kept_share[:, :, j] @ kept).sub_((lost_share[:, j] @ lost[:, j]).transpose(1, 2))
                total[:, j] += codes.relu_().sum(1)
    return sums
