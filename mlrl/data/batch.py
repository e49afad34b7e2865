"""A batch of histories, as padded tensors with masks and as flat lists.

Shapes, here and in the models: B samples; T outcomes; S steps (each sample's visits in time order, sample after
sample); V distinct visits, which several steps may share; K codes of those visits; U distinct codes among them;
M those of the K that have numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, from_numpy

from mlrl.arrays import Array, inverse_of, offsets_of, ranges
from mlrl.cohort.courses import COUNT, COURSE

Groups = list[tuple[int, int]]  # consecutive runs of sets of one size: (size, how many sets)


@dataclass
class Batch:
    """The padded form is `codes`, `values`, their masks, `visit_mask` and `days_ago`, with the oldest visit first.

    It is built when first asked for. The fields are the flat form, with which no work is spent on padding. Its indices
    are all worked out on the host, so that a step never waits for the device.
    """

    targets: Tensor  # [B, T] the task's own outcome first; 0 where unknown
    target_mask: Tensor  # [B, T] True where known
    tokens: Tensor  # [K] vocabulary entries, visit after visit, smaller visits first
    token_values: Tensor  # [K, COURSE] as in `values`
    measured: Tensor  # [M] into tokens
    token_visit: Tensor  # [K]
    visit_offsets: Tensor  # [V + 1] into tokens
    visit_groups: Groups
    distinct_tokens: Tensor  # [U]
    token_rank: Tensor  # [K] into distinct_tokens
    step_visit: Tensor  # [S]
    step_sample: Tensor  # [S]
    step_position: Tensor  # [S] how many of the sample's visits come before
    steps_back: Tensor  # [S] how many follow
    days_back: Tensor  # [S] from this visit's end to the sample's time; 0 without dates
    lengths: Tensor  # [B]
    last_step: Tensor  # [B]
    by_length: Tensor  # [S] the steps, longer samples first
    length_groups: Groups
    packed: Tensor  # [2, S] the steps as in a PackedSequence: forward in time, and backward
    unpacked: Tensor  # [2, S] its inverse
    packed_sizes: list[int]  # how many samples have a first visit, a second and so on
    rows: Tensor | None = None  # [B] each sample's row in its split's table, in a batch from a loader
    cohort_rows: Tensor | None = None  # [B] and among all of the cohort's samples
    vocabulary_digest: str | None = None  # of the vocabulary that `tokens` are entries of, if known

    @classmethod
    def gather(
        cls,
        tokens: Array,
        offsets: Array,
        visits: Array,
        lengths: Array,
        days_back: Array | None = None,
        targets: Array | None = None,
        values: Array | None = None,
    ) -> Self:
        """A batch from a store of visits.

        tokens: the vocabulary entries of all stored visits, visit after visit.
        offsets: stored visit v has tokens[offsets[v] : offsets[v + 1]].
        visits: [S] each step's stored visit.
        lengths: [B] each sample's number of steps, at least one.
        days_back: [S] as the field; zeros if not given.
        targets: [B, T] with NaN where unknown; one unknown outcome if not given.
        values: [tokens, COURSE] the numbers of `tokens`; none if not given.
        """
        # The distinct visits, ordered by size so that those of one size can be stacked.
        distinct, step_visit = np.unique(visits, return_inverse=True)
        sizes = offsets[distinct + 1] - offsets[distinct]
        by_size = np.argsort(sizes, kind="stable")
        sizes = sizes[by_size]
        rows = ranges(offsets[distinct[by_size]], sizes)
        gathered = tokens[rows].astype(np.int64)
        present = np.bincount(gathered) > 0
        numbers = np.zeros((len(rows), len(COURSE)), np.float32) if values is None else values.take(rows, axis=0)

        # The steps, and the orders in which recurrent layers take them.
        starts = offsets_of(lengths)
        step_sample = np.repeat(np.arange(len(lengths)), lengths)
        position = np.arange(len(visits)) - starts[step_sample]
        steps_back = lengths[step_sample] - 1 - position
        longest_first = np.argsort(-lengths, kind="stable")
        by_length = ranges(starts[longest_first], lengths[longest_first])
        packed = [by_length[np.argsort(time[by_length], kind="stable")] for time in (position, steps_back)]

        days_back = np.zeros(len(visits)) if days_back is None else days_back
        targets = np.full((len(lengths), 1), np.nan) if targets is None else targets
        return cls(
            targets=from_numpy(np.nan_to_num(targets).astype(np.float32)),
            target_mask=from_numpy(~np.isnan(targets)),
            tokens=from_numpy(gathered),
            token_values=from_numpy(numbers),
            measured=from_numpy(np.flatnonzero(numbers[:, COUNT])),
            token_visit=from_numpy(np.repeat(np.arange(len(sizes)), sizes)),
            visit_offsets=from_numpy(offsets_of(sizes)),
            visit_groups=_groups(sizes),
            distinct_tokens=from_numpy(np.flatnonzero(present)),
            token_rank=from_numpy((np.cumsum(present) - 1)[gathered]),
            step_visit=from_numpy(inverse_of(by_size)[step_visit]),
            step_sample=from_numpy(step_sample),
            step_position=from_numpy(position),
            steps_back=from_numpy(steps_back),
            days_back=from_numpy(days_back.astype(np.float32)),
            lengths=from_numpy(lengths.astype(np.int64)),
            last_step=from_numpy(starts[1:] - 1),
            by_length=from_numpy(by_length),
            length_groups=_groups(lengths)[::-1],
            packed=from_numpy(np.stack(packed)),
            unpacked=from_numpy(np.stack([inverse_of(order) for order in packed])),
            packed_sizes=np.bincount(position).tolist(),
        )

    @classmethod
    def from_padded(
        cls,
        codes: Tensor,
        code_mask: Tensor,
        visit_mask: Tensor,
        label: Tensor | None = None,
        days_ago: Tensor | None = None,
        values: Tensor | None = None,
    ) -> Self:
        """A batch from its padded form, on the CPU. What lies under a false mask is never read."""
        real = code_mask[visit_mask]
        return cls.gather(
            tokens=codes[visit_mask][real].numpy(),
            offsets=offsets_of(real.sum(1).numpy()),
            visits=np.arange(len(real)),
            lengths=visit_mask.sum(1).numpy(),
            days_back=None if days_ago is None else days_ago[visit_mask].numpy(),
            targets=None if label is None else label[:, None].float().numpy(),
            values=None if values is None else values[visit_mask][real].numpy(),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def visit_count(self) -> int:
        return len(self.visit_offsets) - 1

    @property
    def label(self) -> Tensor:
        """[B] the task's own outcome, as 0.0 or 1.0."""
        return self.targets[:, 0]

    @property
    def days_since_visit(self) -> Tensor:
        """[B] from the end of the last visit to the sample's time."""
        return self.days_back[self.last_step]

    @cached_property
    def codes(self) -> Tensor:
        """[B, visits, codes] vocabulary entries; 0 under a false mask."""
        return self._pad_codes(self.tokens)

    @cached_property
    def values(self) -> Tensor:
        """[B, visits, codes, COURSE] normal scores, and log(1 + count); zeros under a false `value_mask`."""
        return self._pad_codes(self.token_values)

    @cached_property
    def value_mask(self) -> Tensor:
        """[B, visits, codes] True at a code that has numbers."""
        return self.values[..., COUNT] > 0

    @cached_property
    def code_mask(self) -> Tensor:
        """[B, visits, codes] True at a real code."""
        sizes = self.pad(self.visit_offsets.diff()[self.step_visit])
        return torch.arange(self._most_codes, device=sizes.device) < sizes[..., None]

    @cached_property
    def visit_mask(self) -> Tensor:
        """[B, visits] True at a real visit, which may have no code."""
        return torch.arange(len(self.packed_sizes), device=self.lengths.device) < self.lengths[:, None]

    @cached_property
    def days_ago(self) -> Tensor:
        """[B, visits] from each visit's end to the sample's time."""
        return self.pad(self.days_back)

    def pad(self, steps: Tensor) -> Tensor:
        """[S, ...] to [B, visits, ...], with zeros under a false `visit_mask`."""
        padded = steps.new_zeros(len(self), len(self.packed_sizes), *steps.shape[1:])
        return padded.index_put((self.step_sample, self.step_position), steps)

    def unpad(self, padded: Tensor) -> Tensor:
        """[B, visits, ...] to [S, ...]"""
        return padded[self.step_sample, self.step_position]

    def _pad_codes(self, flat: Tensor) -> Tensor:
        """[K, ...] to [B, visits, codes, ...]"""
        by_visit = flat.new_zeros(self.visit_count, self._most_codes, *flat.shape[1:])
        slot = torch.arange(len(flat), device=flat.device) - self.visit_offsets[self.token_visit]
        by_visit[self.token_visit, slot] = flat
        return self.pad(by_visit[self.step_visit])

    @property
    def _most_codes(self) -> int:
        # A batch of empty visits keeps one masked slot, so that a maximum over codes is defined.
        return max(self.visit_groups[-1][0], 1)

    def to(self, device: torch.device | str, non_blocking: bool | None = None) -> Self:
        if non_blocking is None:
            # On Apple's GPUs a copy that does not block can be overtaken by its readers.
            non_blocking = torch.device(device).type == "cuda"
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._map(Tensor.pin_memory)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        changed: dict[str, Any] = {name: change(value) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, **changed)


def _groups(sizes: Array) -> Groups:
    return [(size, count) for size, count in enumerate(np.bincount(sizes).tolist()) if count]
