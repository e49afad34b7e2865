"""A cohort: records, a task's samples, the split of the patients and the tokenizer fitted on the training ones."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd

from mlrl.arrays import Array
from mlrl.cohort.samples import Samples
from mlrl.cohort.splits import LEFT_OUT, SPLIT_NAMES, TEST, TRAIN, VAL, CohortSettings, split_patients
from mlrl.cohort.task import Task
from mlrl.cohort.tasks import make_samples
from mlrl.cohort.tokenizer import Tokenizer
from mlrl.cohort.visit_tokens import VisitTokens
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.errors import MlrlError
from mlrl.sources.records import Metadata, Records
from mlrl.sources.settings import Feature
from mlrl.sources.source import Source
from mlrl.sources.times import day_of

SMOKE_TEST_PATIENTS = 10


@dataclass(frozen=True)
class Cohort:
    records: Records
    task: Task
    settings: CohortSettings
    samples: Samples
    split: Array  # of each patient
    training_steps: Array  # a mask of the steps that anything may be fitted on
    tokenizer: Tokenizer
    tokens: VisitTokens
    metadata: Metadata  # the source's, with this cohort's exclusions added

    @property
    def vocabulary(self) -> Vocabulary:
        return self.tokenizer.vocabulary

    @property
    def training_visits(self) -> Array:
        return self.training_steps[self.tokens.steps.of_visit]

    def rows(self, split: int) -> Array:
        """The samples of a split."""
        return np.flatnonzero(self.split[self.samples.patient] == split)

    def patients_by_outcome(self, split: int) -> tuple[int, int]:
        """How many of a split's patients have a positive sample, and how many a negative one."""
        rows = self.rows(split)
        patient, label = self.samples.patient[rows], self.samples.label[rows]
        return len(np.unique(patient[label])), len(np.unique(patient[~label]))

    @property
    def is_smoke_test(self) -> bool:
        return min(*self.patients_by_outcome(VAL), *self.patients_by_outcome(TEST)) < SMOKE_TEST_PATIENTS

    def patient_count(self, split: int) -> int:
        return len(np.unique(self.samples.patient[self.rows(split)]))

    def check_trainable(self) -> None:
        """Refuses a cohort in which a split lacks one of the outcomes."""
        if not len(self.samples):
            reasons = "".join(f"\n  {count:,} {reason}" for reason, count in self.metadata.excluded.most_common(4))
            raise MlrlError(f"task={self.task.name} finds no sample in this data. Left out:{reasons}")
        for split, name in enumerate(SPLIT_NAMES):
            positive, negative = self.patients_by_outcome(split)
            if not (positive and negative):
                raise MlrlError(
                    f"The {name} split has {positive} patients with a positive sample and {negative} with a negative "
                    f"one; each split needs both. The cohort has {self.samples.label.sum():,} positives in "
                    f"{len(self.samples):,} samples. Use more patients, another task, or another split (data.fold=0 "
                    "is dealt first)."
                )

    def splits_table(self) -> pd.DataFrame:
        dealt = np.flatnonzero(self.split != LEFT_OUT)
        return pd.DataFrame(
            {
                "patient_id": self.records.patients.id.take(dealt).to_pandas(),
                "split": np.take(SPLIT_NAMES, self.split[dealt]),
            }
        )


def build_cohort(records: Records, task: Task, source: Source, settings: CohortSettings) -> Cohort:
    """The task's samples, split by patient, with a tokenizer that has seen only the training visits."""
    if records.metadata.untrainable:
        raise MlrlError(records.metadata.untrainable[0])
    metadata = records.metadata.copy()
    tokenizer = Tokenizer(
        features=_features_for_the_model(source, metadata),
        code_level=source.code_level,
        icd10_mapped=bool(source.icd_map),
        reads_destination=task.is_forecast,
        max_visits=settings.max_visits,
        requires_visit_id=bool(source.require_visit_id),
    )
    selection = tokenizer.select(records, source.icd_map, metadata)
    steps = selection.steps
    samples = make_samples(records, task, source, metadata)
    split = split_patients(records, samples, settings, source.encoding, metadata)
    keep, training_steps = split[samples.patient] != LEFT_OUT, split[steps.patient] == TRAIN
    metadata.exclude("samples of patients who are in no split", ~keep)
    if settings.test_after:
        cutoff = np.datetime64(settings.test_after)
        late = (split[samples.patient] != TEST) & (day_of(samples.closes) >= cutoff)
        metadata.exclude("training and validation forecasts whose window had not closed by data.test_after", late)
        keep &= ~late
        training_steps &= (day_of(steps.ended) < cutoff) & ~steps.from_visits(records.open_stays)
    samples = samples.take(keep)
    days_since_visit = steps.days_since(samples)[split[samples.patient] == TRAIN]
    tokenizer, tokens = tokenizer.fit(selection, training_steps, days_since_visit, settings.max_vocabulary, metadata)
    metadata.note(
        "samples cut to their latest data.max_visits visits",
        steps.reach(len(steps))[steps.last_read(samples)] > settings.max_visits,
    )
    return Cohort(records, task, settings, samples, split, training_steps, tokenizer, tokens, metadata)


def _features_for_the_model(source: Source, metadata: Metadata) -> list[Feature]:
    """Those that data.features asks for. Any other that was read joins `metadata.unread_features`."""
    asked = source.features_as_read(metadata.conventions)
    for feature in asked:
        if feature not in (*metadata.features, "all"):
            raise MlrlError(
                f"data.features asks for {feature}, which this data lacks. It has: {', '.join(metadata.features)}."
            )
    chosen = [feature for feature in metadata.features if feature in asked or "all" in asked]
    others = {*metadata.features, *metadata.unread_features} - set(chosen)
    metadata.unread_features = [feature for feature in get_args(Feature) if feature in others]
    return chosen
