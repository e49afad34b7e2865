"""A batch of histories.

Shapes, here and in the models: B samples; S steps (each sample's visits in time order, sample after sample);
V distinct visits, which several steps may share; K codes of those visits; U distinct codes among them.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mlrl.arrays import Array, inverse_of, offsets_of, ranges

Groups = list[tuple[int, int]]  # consecutive runs of sets of one size: (size, how many sets)


@dataclass(frozen=True)
class Batch:
    """Held flat, with every index worked out on the host, so that a step never waits for the device.

    `codes`, `code_mask` and `visit_mask` are the padded form, built when first asked for.
    """

    label: Tensor  # [B], NaN where unknown
    outcomes: Tensor  # [B, any] further labels of training patients, NaN where unknown
    tokens: Tensor  # [K] vocabulary entries, visit after visit, smaller visits first
    token_visit: Tensor  # [K]
    visit_offsets: Tensor  # [V + 1] into tokens
    visit_groups: Groups
    distinct_tokens: Tensor  # [U]
    token_rank: Tensor  # [K] into distinct_tokens
    step_visit: Tensor  # [S]
    step_sample: Tensor  # [S]
    steps_back: Tensor  # [S] how many of the sample's visits follow
    days_back: Tensor  # [S] from this discharge to the sample's last one; 0 without dates
    lengths: Tensor  # [B]
    last_step: Tensor  # [B]
    by_length: Tensor  # [S] the steps, longer samples first
    length_groups: Groups
    packed: Tensor  # [2, S] the steps as in a PackedSequence: forward in time, and backward
    unpacked: Tensor  # [2, S] its inverse
    packed_sizes: list[int]

    @classmethod
    def gather(
        cls,
        tokens: Array,
        offsets: Array,
        visits: Array,
        lengths: Array,
        days_back: Array | None = None,
        label: Array | None = None,
        outcomes: Array | None = None,
    ) -> Self:
        """`visits` [S] names each step's row in the ragged store `tokens`, `offsets`."""
        distinct, step_visit = np.unique(visits, return_inverse=True)
        sizes = offsets[distinct + 1] - offsets[distinct]
        by_size = np.argsort(sizes, kind="stable")
        sizes = sizes[by_size]
        gathered = tokens[ranges(offsets[distinct[by_size]], sizes)].astype(np.int64)
        present = np.bincount(gathered) > 0

        starts = offsets_of(lengths)
        step_sample = np.repeat(np.arange(len(lengths)), lengths)
        steps_back = starts[step_sample + 1] - 1 - np.arange(len(visits))
        longest_first = np.argsort(-lengths, kind="stable")
        by_length = ranges(starts[longest_first], lengths[longest_first])
        position = lengths[step_sample] - 1 - steps_back
        packed = [by_length[np.argsort(time[by_length], kind="stable")] for time in (position, steps_back)]
        tensor = torch.from_numpy
        return cls(
            label=tensor((np.full(len(lengths), np.nan) if label is None else label).astype(np.float32)),
            outcomes=tensor((np.empty((len(lengths), 0)) if outcomes is None else outcomes).astype(np.float32)),
            tokens=tensor(gathered),
            token_visit=tensor(np.repeat(np.arange(len(sizes)), sizes)),
            visit_offsets=tensor(offsets_of(sizes)),
            visit_groups=_groups(sizes),
            distinct_tokens=tensor(np.flatnonzero(present)),
            token_rank=tensor((np.cumsum(present) - 1)[gathered]),
            step_visit=tensor(inverse_of(by_size)[step_visit]),
            step_sample=tensor(step_sample),
            steps_back=tensor(steps_back),
            days_back=tensor((np.zeros(len(visits)) if days_back is None else days_back).astype(np.float32)),
            lengths=tensor(lengths.astype(np.int64)),
            last_step=tensor(starts[1:] - 1),
            by_length=tensor(by_length),
            length_groups=_groups(lengths)[::-1],
            packed=tensor(np.stack(packed)),
            unpacked=tensor(np.stack([inverse_of(order) for order in packed])),
            packed_sizes=np.bincount(position).tolist(),
        )

    @classmethod
    def from_padded(cls, codes: Tensor, code_mask: Tensor, visit_mask: Tensor, label: Tensor | None = None) -> Self:
        """Drop the padding from `codes` [B, visits, codes]. What lies under a false mask is never read."""
        real = code_mask[visit_mask]
        return cls.gather(
            codes[visit_mask][real].numpy(),
            offsets_of(real.sum(1).numpy()),
            np.arange(len(real)),
            visit_mask.sum(1).numpy(),
            label=None if label is None else label.numpy(),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def visit_count(self) -> int:
        return len(self.visit_offsets) - 1

    @cached_property
    def visit_mask(self) -> Tensor:
        """[B, visits]"""
        return torch.arange(len(self.packed_sizes), device=self.lengths.device) < self.lengths[:, None]

    @cached_property
    def code_mask(self) -> Tensor:
        """[B, visits, codes]"""
        sizes = torch.zeros_like(self.visit_mask, dtype=torch.long)
        sizes[self.visit_mask] = self.visit_offsets.diff()[self.step_visit]
        return torch.arange(self.visit_groups[-1][0], device=sizes.device) < sizes[..., None]

    @cached_property
    def codes(self) -> Tensor:
        """[B, visits, codes]"""
        real = self.code_mask[self.visit_mask]
        slots = self.visit_offsets[self.step_visit, None] + torch.arange(real.shape[1], device=real.device)
        return torch.zeros_like(self.code_mask, dtype=torch.long).masked_scatter(
            self.code_mask, self.tokens[slots[real]]
        )

    def to(self, device: torch.device) -> Self:
        # On Apple's GPUs a copy that does not block can be overtaken by its readers.
        return self._map(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Self:
        return self._map(Tensor.pin_memory)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        changed: dict[str, Any] = {name: change(value) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, **changed)


def _groups(sizes: Array) -> Groups:
    return [(size, count) for size, count in enumerate(np.bincount(sizes).tolist()) if count]
