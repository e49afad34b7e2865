"""Matrix products and attention, which most of the time goes to."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from mlrl.data.batch import Groups

# PyTorch gives float32 products to MKL, which leaves half of an AMD processor idle. oneDNN, which PyTorch also ships,
# does not, and it alone does bfloat16. But it first compiles a kernel for each new shape, so small products are better
# off without it, and in float32.
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
ONEDNN_MIN_MULTIPLICATIONS = 100_000_000
ROWS_PER_CHUNK = 2048


def rows_per_chunk(values: Tensor) -> int:
    """A processor wants chunks that fit its cache, and a GPU few of them."""
    return ROWS_PER_CHUNK if values.is_cpu else 16 * ROWS_PER_CHUNK


def rows_per_product(weight: Tensor) -> int:
    """A narrow layer takes more rows at once, so that its products stay large enough for oneDNN."""
    return max(rows_per_chunk(weight), ONEDNN_MIN_MULTIPLICATIONS // weight.numel() + 1)


def full_precision(values: Tensor) -> Tensor:
    """For sums and softmaxes under mixed precision: in bfloat16, 256 + 1 is 256."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch.nn.functional.linear for [rows, width] inputs."""
    if not inputs.is_cpu:
        return nn.functional.linear(inputs, weight, bias)
    if len(inputs) * weight.numel() < ONEDNN_MIN_MULTIPLICATIONS or len(weight) < 32:
        return _without_autocast(nn.functional.linear, inputs, weight, bias)
    if HAS_ONEDNN and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        return _OneDnnLinear.apply(inputs.contiguous(), weight, bias)  # oneDNN crawls on rows with gaps
    return nn.functional.linear(inputs, weight, bias)


def batched_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """inputs @ weight + bias for [networks, rows, width] inputs."""
    if inputs.is_cpu and inputs.shape[1] * weight.numel() < ONEDNN_MIN_MULTIPLICATIONS:
        return _without_autocast(torch.baddbmm, bias, inputs, weight)
    return torch.baddbmm(bias, inputs, weight)


def _without_autocast(product: Callable[..., Tensor], *operands: Tensor | None) -> Tensor:
    if not torch.is_autocast_enabled("cpu"):
        return product(*operands)
    with torch.autocast("cpu", enabled=False):
        return product(*(None if operand is None else full_precision(operand) for operand in operands))


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias"""
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        gradient, (for_inputs, for_weight, for_bias) = gradient.contiguous(), ctx.needs_input_grad
        weight_gradient = None
        if for_weight:  # the left operand gets copied, so it should be the narrower
            narrow = gradient.shape[1] <= inputs.shape[1]
            weight_gradient = _product(gradient.T, inputs.T) if narrow else _product(inputs.T, gradient.T).T
        return (
            _product(gradient, weight.T) if for_inputs else None,
            weight_gradient,
            gradient.sum(0) if for_bias else None,
        )


def attend_within_sets(table: Tensor, members: Tensor, groups: Groups, heads: int) -> Tensor:
    """Multi-head scaled dot-product attention among the members of each set, with the heads joined: [members, width].

    `table` [rows, 3 * width] holds queries, keys and values, and `members` names its rows, set after set. Sets of one
    size stack without padding or masks. They are taken a cache-sized chunk at a time, and the backward pass computes
    large sets' weights again, so memory does not grow with the square of a set's size.
    """
    with torch.autocast(table.device.type, enabled=False):
        return _SetAttention.apply(full_precision(table), members, groups, heads)


def chunks_of_sets(
    table: Tensor, members: Tensor, groups: Groups, heads: int, most_rows: int | None = None
) -> Iterator[tuple[slice, int, Tensor]]:
    """Each chunk's rows, its number of sets, and its Q, K and V [3, sets * heads, size, depth]."""
    depth = table.shape[1] // (3 * heads)
    by_head = table.view(-1, depth)
    parts = torch.arange(3 * heads, device=table.device).view(3, 1, heads, 1)
    first_part, start = members * (3 * heads), 0
    for size, count in groups:
        step = max((most_rows or rows_per_chunk(table)) // max(size, 1), 1)
        for done in range(0, count if size else 0, step):
            sets = min(step, count - done)
            rows = slice(start, start := start + sets * size)
            index = first_part[rows].view(1, sets, 1, size) + parts
            yield rows, sets, by_head.index_select(0, index.view(-1)).view(3, sets * heads, size, depth)


def _weights(qkv: Tensor) -> Tensor:
    """Transposed, with keys as rows: softmax is vectorised better down short columns than along short rows."""
    return torch.bmm(qkv[1], qkv[0].mT).mul_(qkv.shape[3] ** -0.5).softmax(1)


class _SetAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, members: Tensor, groups: Groups, heads: int) -> Tensor:
        table = table.contiguous()
        ctx.groups, ctx.heads = groups, heads
        joined = table.new_empty(len(members), table.shape[1] // 3)
        kept = []
        for rows, sets, qkv in chunks_of_sets(table, members, groups, heads):
            weights = _weights(qkv)
            small = qkv.shape[2] <= qkv.shape[3]  # then they are no larger than the output
            kept.append(weights if small and ctx.needs_input_grad[0] else None)
            mixed = torch.bmm(weights.mT, qkv[2]).unflatten(0, (sets, heads))
            joined[rows].view(sets, -1, heads, qkv.shape[3]).copy_(mixed.transpose(1, 2))
        ctx.save_for_backward(table, members, *kept)
        return joined

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table, members, *kept = ctx.saved_tensors
        heads, total = ctx.heads, torch.zeros_like(table)
        with torch.autocast(table.device.type, enabled=False):
            for (rows, sets, qkv), saved in zip(chunks_of_sets(table, members, ctx.groups, heads), kept, strict=True):
                weights = _weights(qkv) if saved is None else saved
                size, depth = qkv.shape[2:]
                of_mixed = gradient[rows].reshape(sets, size, heads, depth).transpose(1, 2).reshape(-1, size, depth)
                of_scores = torch.bmm(qkv[2], of_mixed.mT).mul_(weights)
                of_scores.addcmul_(weights, of_scores.sum(1, keepdim=True), value=-1).mul_(depth**-0.5)
                of_qkv = torch.empty_like(qkv)
                torch.bmm(of_scores.mT, qkv[1], out=of_qkv[0])
                torch.bmm(of_scores, qkv[0], out=of_qkv[1])
                torch.bmm(weights, of_mixed, out=of_qkv[2])
                by_member = of_qkv.view(3, sets, heads, size, depth).permute(1, 3, 0, 2, 4).reshape(sets * size, -1)
                total.index_add_(0, members[rows], by_member)
        return total, None, None, None
