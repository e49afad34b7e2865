"""`attend_within_sets` for wide layers on a CPU, where docs/speed.md times it against PyTorch's own attention.

Sets are taken a cache-sized chunk at a time, and the backward pass computes large sets' weights again, so memory does
not grow with the square of a set's size.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mlrl.data.batch import Groups
from mlrl.models import ops


class Chunk(NamedTuple):
    """Some sets of one size."""

    rows: slice  # among the members
    sets: int
    qkv: Tensor  # [3, sets * heads, size, depth]


def chunks_of_sets(table: Tensor, members: Tensor, groups: Groups, heads: int, most_rows: int) -> Iterator[Chunk]:
    """The sets that have members, about `most_rows` members at a time. The arguments are `attend_within_sets`'s."""
    depth = table.shape[1] // (3 * heads)
    by_head = table.view(-1, depth)  # a row of `table` is now 3 * heads rows
    first_row = members * (3 * heads)
    offset = torch.arange(3 * heads).view(3, 1, heads, 1)
    start = 0
    for size, count in groups:
        if size == 0:
            continue
        step = max(most_rows // size, 1)
        for done in range(0, count, step):
            sets = min(step, count - done)
            rows = slice(start, start + sets * size)
            start = rows.stop
            index = first_row[rows].view(1, sets, 1, size) + offset
            yield Chunk(rows, sets, by_head.index_select(0, index.view(-1)).view(3, sets * heads, size, depth))


def attend_in_chunks(table: Tensor, members: Tensor, groups: Groups, heads: int) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return _SetAttention.apply(ops.full_precision(table), members, groups, heads)


def _weights(qkv: Tensor) -> Tensor:
    """Transposed, with keys as rows: softmax is vectorised better down short columns than along short rows."""
    queries, keys, _ = qkv
    return torch.bmm(keys, queries.mT).mul_(qkv.shape[3] ** -0.5).softmax(1)


class _SetAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, members: Tensor, groups: Groups, heads: int) -> Tensor:
        table = table.contiguous()
        ctx.groups, ctx.heads = groups, heads
        joined = table.new_empty(len(members), table.shape[1] // 3)
        kept = []
        for rows, sets, qkv in chunks_of_sets(table, members, groups, heads, ops.ROWS_PER_CHUNK):
            size, depth = qkv.shape[2:]
            weights = _weights(qkv)
            no_larger_than_output = size <= depth
            kept.append(weights if no_larger_than_output and ctx.needs_input_grad[0] else None)
            mixed = torch.bmm(weights.mT, qkv[2]).unflatten(0, (sets, heads))
            joined[rows].view(sets, size, heads, depth).copy_(mixed.transpose(1, 2))
        ctx.save_for_backward(table, members, *kept)
        return joined

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """`of_x` is the gradient with respect to x."""
        table, members, *kept = ctx.saved_tensors
        heads, of_table = ctx.heads, torch.zeros_like(table)
        chunks = chunks_of_sets(table, members, ctx.groups, heads, ops.ROWS_PER_CHUNK)
        with torch.autocast("cpu", enabled=False):
            for (rows, sets, qkv), saved in zip(chunks, kept, strict=True):
                queries, keys, values = qkv
                size, depth = qkv.shape[2:]
                weights = _weights(qkv) if saved is None else saved
                of_mixed = gradient[rows].reshape(sets, size, heads, depth).transpose(1, 2).reshape(-1, size, depth)
                # Through the softmax: w * (g - sum(w * g)), where g is the weights' gradient.
                of_scores = torch.bmm(values, of_mixed.mT).mul_(weights)
                of_scores.addcmul_(weights, of_scores.sum(1, keepdim=True), value=-1)
                of_scores.mul_(depth**-0.5)
                of_qkv = torch.empty_like(qkv)
                torch.bmm(of_scores.mT, keys, out=of_qkv[0])
                torch.bmm(of_scores, queries, out=of_qkv[1])
                torch.bmm(weights, of_mixed, out=of_qkv[2])
                by_member = of_qkv.view(3, sets, heads, size, depth).permute(1, 3, 0, 2, 4).reshape(sets * size, -1)
                of_table.index_add_(0, members[rows], by_member)
        return of_table, None, None, None
