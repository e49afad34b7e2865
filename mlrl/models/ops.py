"""Matrix products, which most of the time goes to."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

# PyTorch gives float32 products to MKL, which leaves half of an AMD processor idle. oneDNN, which PyTorch also ships,
# does not, and it alone does bfloat16. But it first compiles a kernel for each new shape, so small products are better
# off without it, and in float32.
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
ONEDNN_MIN_MULTIPLICATIONS = 100_000_000
ROWS_PER_CHUNK = 2048


def rows_per_product(weight: Tensor) -> int:
    """A processor wants chunks that fit its cache, and a GPU few of them.

    A narrow layer takes more rows at once, so that its products stay large enough for oneDNN.
    """
    rows = ROWS_PER_CHUNK if weight.is_cpu else 16 * ROWS_PER_CHUNK
    return max(rows, ONEDNN_MIN_MULTIPLICATIONS // weight.numel() + 1)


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
