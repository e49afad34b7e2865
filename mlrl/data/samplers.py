"""Which samples make up each batch.

Both samplers share the work among processes themselves. They subclass DistributedSampler so that Lightning, which
would pad validation with repeated samples, does not share it again.
"""

from collections.abc import Iterator

import numpy as np
from torch.utils.data import DistributedSampler

from mlrl.arrays import Array, rank_in_run
from mlrl.data.histories import Histories
from mlrl.errors import MlrlError

SAMPLES_KEPT_TOGETHER = 8
SMALL_BATCH = 32  # samples; an epoch gets no more steps at the price of smaller batches


class ShuffledBatches(DistributedSampler[Array]):
    """For training. The order depends on the seed and on `set_epoch` alone, so that a resumed run repeats it.

    A patient's samples stay together in short runs: they share visits, which a batch encodes once. Each batch is
    divided among the processes.
    """

    def __init__(
        self,
        histories: Histories,
        batch_size: int,
        seed: int,
        rank: int,
        processes: int,
        chance: Array | None = None,
        min_steps: int = 1,
    ) -> None:
        """`chance` is each sample's to be drawn for an epoch. Every epoch has the same number of batches.

        Where `batch_size` would give fewer than `min_steps` of them, they are made smaller.
        """
        super().__init__(histories, processes, rank, seed=seed)
        self.batch_size = batch_size
        self.min_steps = min_steps
        self.patient = histories.store.steps.patient[histories.last]
        self.chance = None if chance is None or (chance == 1).all() else chance

    def __len__(self) -> int:
        samples = len(self.patient) if self.chance is None else int(self.chance.sum())
        wanted = max(-(-samples // self.batch_size), min(self.min_steps, samples // SMALL_BATCH))
        return max(min(wanted, samples // self.num_replicas), 1)  # every process gets a sample of every batch

    def __iter__(self) -> Iterator[Array]:
        rng, drawn = np.random.default_rng([self.seed, self.epoch]), np.arange(len(self.patient))
        if self.chance is not None:
            # Systematic sampling, which draws the expected number, and spreads a patient's draws over their history.
            drawn = np.flatnonzero(np.diff(np.floor(np.cumsum(self.chance) + rng.random()), prepend=0))
        run_of_sample = np.cumsum(rank_in_run(self.patient[drawn]) % SAMPLES_KEPT_TOGETHER == 0) - 1
        place_of_run = rng.permutation(run_of_sample[-1] + 1)
        order = drawn[np.argsort(place_of_run[run_of_sample], kind="stable")]
        for rows in np.array_split(order, len(self)):
            yield np.array_split(rows, self.num_replicas)[self.rank]


class OrderedBatches(DistributedSampler[Array]):
    """For scoring. Each process takes a stretch of the samples, in order, in batches of bounded memory."""

    def __init__(self, histories: Histories, rank: int, processes: int) -> None:
        if len(histories) < processes:
            raise MlrlError(f"{len(histories)} samples cannot be scored by {processes} processes. Use fewer.")
        super().__init__(histories, processes, rank, shuffle=False)
        share = np.array_split(np.arange(len(histories)), processes)[rank]
        self.batches = [share[rows] for rows in histories.take(share).bounded_rows()]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Array]:
        return iter(self.batches)
