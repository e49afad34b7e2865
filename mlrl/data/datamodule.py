"""The LightningDataModule, which serves a cohort's samples as batches."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from mlrl.arrays import Array, rank_in_run, run_starts
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.outcomes import related_outcomes, visit_outcomes
from mlrl.cohort.samples import Anchors, Samples, identify
from mlrl.cohort.splits import SPLIT_NAMES, TEST, TRAIN, VAL
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.data.batch import Batch
from mlrl.data.histories import EncodedVisits, Histories
from mlrl.data.samplers import OrderedBatches, ShuffledBatches
from mlrl.errors import MlrlError

# What a model trains on: the task's samples, `whole_histories` or `every_visit`.
Reads = Literal["samples", "histories", "visits"]
BatchSampler = ShuffledBatches | OrderedBatches
# The most steps that an epoch of `every_visit` reads: for the task's samples, for each training step; for other stays,
# for each training stay; and for other visits, for each training step.
SAMPLE_READS, STAY_READS, VISIT_READS = 4, 2, 0.1
FEW_STEPS = 100_000  # each of the three may always read so many
MOST_RANKED = 4_000  # validation samples that an epoch ends with, where each has hundreds of targets


@runtime_checkable
class ChoosesTrainingData(Protocol):
    def training_data(self) -> tuple[Reads, bool, int]:
        """The arguments of `training_loader`."""


class CohortDataModule(LightningDataModule):
    """Every loader yields a `Batch`. `predict_dataloader` serves the test samples, in the order of `table("test")`."""

    def __init__(self, cohort: Cohort, batch_size: int, seed: int, store: EncodedVisits | None = None) -> None:
        super().__init__()
        self.cohort = cohort
        self.batch_size = batch_size
        self.seed = seed
        self.store = store or EncodedVisits.encode(cohort.tokens, cohort.tokenizer)
        self.train = self._histories(TRAIN)
        self.val = self._histories(VAL)

    def with_split(self, split: Array, batch_size: int, seed: int) -> CohortDataModule:
        """The same samples and tokens, with the patients dealt in another way."""
        return CohortDataModule(replace(self.cohort, split=split), batch_size, seed, self.store)

    @cached_property
    def test(self) -> Histories:
        return self._histories(TEST)

    @cached_property
    def monitored(self) -> Histories:
        """The validation samples that a Trainer reads."""
        return self.val.thinned(MOST_RANKED) if self.vocabulary.target.categories else self.val

    @property
    def vocabulary(self) -> Vocabulary:
        return self.cohort.vocabulary

    def samples(self, split: int) -> Samples:
        return self.cohort.samples.take(self.cohort.rows(split))

    def table(self, split: str) -> pd.DataFrame:
        """The `patient_id`, `visit_id`, `time` and `label` of the samples of train, val or test."""
        if split not in SPLIT_NAMES:
            raise MlrlError(f"{split!r} is no split. Choose from {', '.join(SPLIT_NAMES)}.")
        samples = self.samples(SPLIT_NAMES.index(split))
        return identify(self.cohort.records, samples.visit, time=samples.time, label=samples.label.astype(np.int8))

    def whole_histories(self) -> Histories:
        """Every visit of every training patient once, unlabelled. A history past the limit comes in pieces."""
        visits = np.flatnonzero(self.cohort.training_steps & self.store.steps.is_whole)
        new_patient = run_starts(self.store.steps.patient[visits])
        after_a_gap = run_starts(visits - np.arange(len(visits)))
        stretch = np.cumsum(new_patient | after_a_gap)
        starts = np.flatnonzero(rank_in_run(stretch) % self.cohort.tokenizer.max_visits == 0)
        lengths = np.diff(starts, append=len(visits))
        return Histories(self.store, visits[starts] + lengths - 1, lengths, np.zeros(len(starts)))

    @cached_property
    def every_visit(self) -> Histories:
        """The training samples, and an unlabelled one at each other training visit.

        Their targets gain OUTCOMES and RELATED.
        """
        samples, store, cohort = self.samples(TRAIN), self.store, self.cohort
        others = Anchors.at_end_of(cohort.records, np.setdiff1d(np.flatnonzero(cohort.training_visits), samples.visit))
        ends = store.steps.of_visit[others.visit]
        last = np.concatenate([self.train.last, ends])
        lengths = np.concatenate([self.train.lengths, store.steps.lengths(ends, store.steps.ended[ends], store.reach)])
        days = np.concatenate([self.train.days_since_visit, np.full(len(others), store.days_since_visit[0])])
        own = np.concatenate([samples.targets, np.full((len(others), samples.targets.shape[1]), np.nan)])
        visit, time = np.concatenate([samples.visit, others.visit]), np.concatenate([samples.time, others.time])
        related = related_outcomes(cohort, visit, time, is_sample=~np.isnan(own[:, 0]))
        targets = np.column_stack([own, visit_outcomes(cohort)[visit], related]).astype(np.float32)
        return Histories(store, last, lengths, days, targets).take(np.argsort(last, kind="stable"))

    @cached_property
    def chances(self) -> Array:
        """Of each of `every_visit` to be drawn for an epoch, so that the work does not grow with visits squared."""
        histories, inpatient = self.every_visit, self.cohort.records.visits.inpatient
        assert histories.targets is not None
        is_stay = inpatient[self.store.steps.visit[histories.last]]
        kind = np.select([~np.isnan(histories.targets[:, 0]), is_stay], [0, 1], 2)
        steps, stays = self.cohort.training_steps.sum(), (self.cohort.training_visits & inpatient).sum()
        allowed = np.maximum([SAMPLE_READS * steps, STAY_READS * stays, VISIT_READS * steps], FEW_STEPS)
        wanted = np.bincount(kind, histories.lengths, len(allowed))
        allowed = allowed.clip(min=1)
        share = allowed / wanted.clip(min=allowed)
        return share[kind]

    def train_dataloader(self) -> DataLoader[Any]:
        """What the attached Trainer's model trains on. That is the training samples, unless it asks for more."""
        model = self.trainer.lightning_module if self.trainer else None
        if isinstance(model, ChoosesTrainingData):
            return self.training_loader(*model.training_data())
        return self.training_loader("samples", in_parts=False)

    def training_loader(self, reads: Reads, in_parts: bool, min_steps: int = 1) -> DataLoader[Any]:
        """With `in_parts`, a batch whose activations would take too much memory comes as a list of batches.

        A small cohort's batches shrink, so that an epoch has `min_steps` of them.
        """
        histories, chance = self.train, None
        if reads == "histories":
            histories = self.whole_histories()
        elif reads == "visits":
            histories, chance = self.every_visit, self.chances
        elif self.vocabulary.target.categories:  # where nearly every visit is a sample
            allowed = max(self.cohort.training_steps.sum(), FEW_STEPS)
            chance = np.full(len(histories), min(allowed / histories.lengths.sum(), 1))
        sampler = ShuffledBatches(histories, self.batch_size, self.seed, *self._process, chance, min_steps)
        return self._loader(histories, sampler, in_parts)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader(self.monitored, OrderedBatches(self.monitored, *self._process))

    def test_dataloader(self) -> DataLoader[Any]:
        if TEST not in self.cohort.held_out_splits:
            raise MlrlError("data.fold=none has no test patients. Score others with api.calibrate(model, data).")
        return self._loader(self.test, OrderedBatches(self.test, *self._process))

    def predict_dataloader(self) -> DataLoader[Any]:
        return self.test_dataloader()

    def _histories(self, split: int) -> Histories:
        samples = self.samples(split)
        targets = samples.model_targets(self.vocabulary.target)
        return replace(Histories.at(self.store, samples, targets), cohort_rows=self.cohort.rows(split))

    def _loader(self, histories: Histories, sampler: BatchSampler, in_parts: bool = False) -> DataLoader[Any]:
        return DataLoader(
            _Batches(histories, sampler, in_parts),
            batch_size=None,  # the sampler gives a whole batch's rows
            sampler=sampler,
            collate_fn=_as_is,
            # A copy from unpinned memory may wait for the GPU's queued work.
            pin_memory=self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
            generator=torch.Generator(),  # so that the loader leaves dropout's random stream alone
        )

    @property
    def _process(self) -> tuple[int, int]:
        """This process's rank, and how many are at work. Between a Trainer's runs, this one has all the samples."""
        if self.trainer and torch.distributed.is_available() and torch.distributed.is_initialized():
            return self.trainer.global_rank, self.trainer.world_size
        return 0, 1


@dataclass(frozen=True)
class _Batches(Dataset[Batch | list[Batch]]):
    histories: Histories
    sampler: BatchSampler
    in_parts: bool

    def __len__(self) -> int:
        return len(self.sampler)

    def __getitem__(self, key: Array | int) -> Batch | list[Batch]:
        """`key` is a batch's rows or, where Lightning has put in a sampler of its own to overfit, its number."""
        rows = list(self.sampler)[key] if isinstance(key, int) else key
        parts = self.histories.in_parts(rows) if self.in_parts else [self.histories[rows]]
        return parts[0] if len(parts) == 1 else parts


def _as_is(batch: Any) -> Any:
    return batch
