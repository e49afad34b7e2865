"""Small steps that the models share. They work on a Batch's flat lists, so nothing is computed on padding."""

from typing import Literal

import torch
from torch import Tensor

from mlrl.data.batch import Batch
from mlrl.models.ops import full_precision

Pooling = Literal["sum", "mean"]
RECENCIES, ABSENCES = 8, 5


def sum_rows(values: Tensor, owner: Tensor, owners: int) -> Tensor:
    """[rows, ...] to [owners, ...], in float32 at least."""
    values = full_precision(values)
    return values.new_zeros(owners, *values.shape[1:]).index_add_(0, owner, values)


def at_steps(visits: Tensor, batch: Batch) -> Tensor:
    """[V, ...] to [S, ...]"""
    return visits.index_select(0, batch.step_visit)


def pool(steps: Tensor, batch: Batch, pooling: Pooling = "sum") -> Tensor:
    """[S, ...] to [B, ...]"""
    total = sum_rows(steps, batch.step_sample, len(batch))
    return total if pooling == "sum" else total / batch.lengths[:, None]


def recency(batch: Batch) -> Tensor:
    """[S, RECENCIES]: how recent each step is, decaying over 0.5 to 32 visits and over 15 to 960 days."""
    scales = 4.0 ** torch.arange(RECENCIES // 2, device=batch.days_back.device)
    in_visits = batch.steps_back[:, None] / (0.5 * scales)
    in_days = batch.days_back[:, None] / (15 * scales)
    return torch.exp(-torch.cat([in_visits, in_days], 1))


def absence(days_since_visit: Tensor) -> Tensor:
    """[B] days to [B, ABSENCES] features. Each is zero at a visit's end, and nears one at a pace of its own."""
    scales = 4.0 ** torch.arange(1, ABSENCES + 1, device=days_since_visit.device)  # 4 to 1,024 days
    return 1 - torch.exp(-days_since_visit[:, None] / scales)
