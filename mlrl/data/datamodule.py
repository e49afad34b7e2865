"""The LightningDataModule. It holds training and validation patients; test samples never pass through it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from mlrl.arrays import Array, rank_in_run, run_starts
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.outcomes import visit_outcomes
from mlrl.cohort.splits import TRAIN, VAL
from mlrl.data.batch import Batch
from mlrl.data.histories import Histories, Timelines
from mlrl.errors import MlrlError

SAMPLES_KEPT_TOGETHER = 8
Reads = Literal["samples", "histories", "visits"]


class CohortData(LightningDataModule):
    def __init__(self, cohort: Cohort, batch_size: int, seed: int) -> None:
        super().__init__()
        self.cohort, self.batch_size, self.seed = cohort, batch_size, seed
        self.timelines = Timelines.encode(cohort.records, cohort.tokens, cohort.vocabulary, cohort.settings.max_visits)
        self.train, self.val = self.samples(TRAIN), self.samples(VAL)
        self.reads: Reads = "samples"

    def samples(self, split: int) -> Histories:
        samples = self.cohort.samples.take(self.cohort.rows(split))
        return Histories.ending_at(self.timelines, samples.last, samples.label)

    def whole_histories(self) -> Histories:
        """Every visit of every training patient once, unlabelled. A history past the limit comes in pieces."""
        visits = np.flatnonzero(self.cohort.training_visits)
        unbroken = np.cumsum(run_starts(self.timelines.patient[visits]) | run_starts(visits - np.arange(len(visits))))
        starts = np.flatnonzero(rank_in_run(unbroken) % self.cohort.settings.max_visits == 0)
        lengths = np.diff(starts, append=len(visits))
        return Histories(self.timelines, visits[starts] + lengths - 1, lengths)

    def every_visit(self) -> Histories:
        """The training samples, and an unlabelled one at each other training visit, all with their further outcomes."""
        others = np.setdiff1d(np.flatnonzero(self.cohort.training_visits), self.train.last)
        last = np.concatenate([self.train.last, others])
        label = np.concatenate([np.asarray(self.train.label, np.float32), np.full(len(others), np.nan, np.float32)])
        order = np.argsort(last, kind="stable")
        return Histories.ending_at(self.timelines, last[order], label[order], visit_outcomes(self.cohort)[last[order]])

    def train_dataloader(self) -> DataLoader[Any]:
        histories = {"samples": lambda: self.train, "histories": self.whole_histories, "visits": self.every_visit}[
            self.reads
        ]()
        # Pretraining's losses are not means over samples, so they cannot be added up from parts.
        return self._loader(
            histories if self.reads == "histories" else _InParts(histories), _ShuffledBatches(self, histories)
        )

    def val_dataloader(self) -> DataLoader[Any]:
        rank, world = self.process
        if len(self.val) < world:
            raise MlrlError(f"{len(self.val)} validation samples cannot be shared among {world} processes. Use fewer.")
        # Each sample goes to exactly one process, where Lightning's own sampler would pad with repeats.
        share = self.val.take(np.array_split(np.arange(len(self.val)), world)[rank])
        return self._loader(share, share.bounded_rows())

    def _loader(self, histories: Any, batches: Any) -> DataLoader[Any]:
        return DataLoader(
            histories,
            batch_size=None,
            sampler=batches,
            collate_fn=_as_is,
            # A copy from unpinned memory may wait for the GPU's queued work.
            pin_memory=self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
            generator=torch.Generator(),  # so that the loader leaves dropout's random stream alone
        )

    @property
    def process(self) -> tuple[int, int]:
        """This process's rank, and how many there are."""
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)


@dataclass(frozen=True)
class _InParts:
    """Serves a batch whole or, if its activations would take too much memory, as a list of parts."""

    histories: Histories

    def __getitem__(self, rows: Array) -> Batch | list[Batch]:
        parts = self.histories.take(rows).in_parts()
        return parts[0] if len(parts) == 1 else parts


class _ShuffledBatches:
    """An order that depends on the seed and the epoch alone, so that a resumed run repeats it.

    A patient's samples stay together in short runs: they share visits, which a batch encodes once.
    """

    def __init__(self, data: CohortData, histories: Histories) -> None:
        self.data = data
        self.run = np.cumsum(rank_in_run(histories.timelines.patient[histories.last]) % SAMPLES_KEPT_TOGETHER == 0) - 1

    def __len__(self) -> int:
        world = self.data.process[1]
        return max(min(-(-len(self.run) // self.data.batch_size), len(self.run) // world), 1)

    def __iter__(self) -> Iterator[Array]:
        rank, world = self.data.process
        epoch = self.data.trainer.current_epoch if self.data.trainer else 0
        shuffled = np.random.default_rng([self.data.seed, epoch]).permutation(self.run[-1] + 1)
        for rows in np.array_split(np.argsort(shuffled[self.run], kind="stable"), len(self)):
            yield np.array_split(rows, world)[rank]


def _as_is(batch: Any) -> Any:
    return batch
