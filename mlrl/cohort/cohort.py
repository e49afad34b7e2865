"""A cohort: records, a task's samples, the split of the patients and the vocabulary fitted on the training ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array, digest, rank_in_run
from mlrl.cohort.samples import Samples, make_samples
from mlrl.cohort.splits import LEFT_OUT, SPLIT_NAMES, TEST, TRAIN, VAL, CohortSettings, split_patients
from mlrl.cohort.tasks import Task
from mlrl.cohort.vocabulary import VisitTokens, Vocabulary, fit_bins
from mlrl.errors import MlrlError
from mlrl.sources.records import Codes, Facts, Records
from mlrl.sources.settings import SourceSettings
from mlrl.sources.times import day_of

SMOKE_TEST_PATIENTS = 10
SMALLEST_GROUP = 11  # no shareable file describes fewer patients


@dataclass(frozen=True)
class Cohort:
    records: Records
    task: Task
    settings: CohortSettings
    samples: Samples
    split: Array  # of each patient
    training_visits: Array  # a mask of the visits that anything may be fitted on
    tokens: VisitTokens
    vocabulary: Vocabulary
    facts: Facts  # the source's, with this cohort's exclusions added

    @cached_property
    def patient(self) -> Array:
        """Each sample's patient."""
        return self.records.visits.patient[self.samples.last]

    def rows(self, split: int) -> Array:
        return np.flatnonzero(self.split[self.patient] == split)

    def patients_by_outcome(self, split: int) -> tuple[int, int]:
        rows = self.rows(split)
        patient, label = self.patient[rows], self.samples.label[rows]
        return len(np.unique(patient[label])), len(np.unique(patient[~label]))

    @property
    def is_smoke_test(self) -> bool:
        return min(*self.patients_by_outcome(VAL), *self.patients_by_outcome(TEST)) < SMOKE_TEST_PATIENTS

    def patient_count(self, split: int) -> int:
        return len(np.unique(self.patient[self.rows(split)]))

    def check_trainable(self) -> None:
        if not len(self.samples):
            reasons = "".join(f"\n  {count:,} {reason}" for reason, count in self.facts.excluded.most_common(4))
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

    def fingerprints(self) -> dict[str, str]:
        """Digests of the samples with their labels, of what they read, of their split, and of which are tested."""
        ids = identify(self.records, self.samples.last)
        tokens = VisitTokens.of(self.records, {}) if self.vocabulary.bins else self.tokens  # bins differ by fold
        patients, visits, codes = self.records.patients, self.records.visits, self.records.codes
        numeric = ~np.isnan(codes.number)
        numbers = np.bincount(codes.visit[numeric], codes.number[numeric], len(visits)).astype(np.float32)
        facts = (
            visits.admitted,
            visits.discharged,
            visits.died,
            visits.inpatient,
            visits.planned,
            visits.readmitted,
            visits.age,
        )
        sex = _text_digest(patients.sex.text().fill_null(""))
        inputs = digest(_text_digest(tokens.names), tokens.ids, tokens.offsets, numbers, sex, *facts)
        return {
            "fingerprint": digest(*(_text_digest(pa.array(ids[name])) for name in ids), self.samples.label),
            "inputs_fingerprint": inputs + _digest_by_field(codes.take(numeric)),
            "split_fingerprint": digest(self.split[self.patient]),
            "tested_fingerprint": digest(self.rows(TEST)),
        }

    def splits_table(self) -> pd.DataFrame:
        dealt = np.flatnonzero(self.split != LEFT_OUT)
        return pd.DataFrame(
            {
                "patient_id": self.records.patients.id.take(dealt).to_pandas(),
                "split": np.take(SPLIT_NAMES, self.split[dealt]),
            }
        )


def build_cohort(records: Records, task: Task, source: SourceSettings, settings: CohortSettings) -> Cohort:
    if records.facts.untrainable:
        raise MlrlError(records.facts.untrainable[0])
    records = as_read_by(task, records)
    facts = records.facts.copy()
    samples = make_samples(records, task, source, facts)
    split = split_patients(records, samples, settings, source.encoding, facts)
    visit_split = split[records.visits.patient]
    keep, training_visits = visit_split[samples.last] != LEFT_OUT, visit_split == TRAIN
    facts.exclude("samples of patients who are in no split", ~keep)
    if settings.test_after:
        cutoff = np.datetime64(settings.test_after)
        late = (visit_split[samples.last] != TEST) & (day_of(samples.closes) >= cutoff)
        facts.exclude("training and validation forecasts whose window had not closed by data.test_after", late)
        keep &= ~late
        training_visits &= day_of(records.visits.discharged) < cutoff
    samples = samples.take(keep)
    bins = fit_bins(records, training_visits)
    tokens = VisitTokens.of(records, bins)
    vocabulary = Vocabulary.fit(tokens, bins, training_visits, settings.max_vocabulary)
    facts.note(
        "samples cut to their latest data.max_visits visits",
        rank_in_run(records.visits.patient)[samples.last] >= settings.max_visits,
    )
    facts.note(
        "training tokens past data.max_vocabulary, read as unknown",
        np.flatnonzero(tokens.counts(training_visits))[settings.max_vocabulary :] >= 0,
    )
    return Cohort(records, task, settings, samples, split, training_visits, tokens, vocabulary, facts)


def as_read_by(task: Task, records: Records) -> Records:
    """Where a patient went after a stay is an input to forecasts only: elsewhere it would give the outcome away."""
    return records if task.is_forecast or "encounter" not in records.facts.features else records.without_destinations()


def history_lengths(records: Records, last: Array, max_visits: int) -> Array:
    return np.minimum(rank_in_run(records.visits.patient)[last] + 1, max_visits)


def identify(records: Records, visit_rows: Array, **columns: Any) -> pd.DataFrame:
    """A table of visits, with their patient's id, their own and further columns."""
    ids = records.patients.id.take(records.visits.patient[visit_rows]), records.visits.id.take(visit_rows)
    return pd.DataFrame({"patient_id": ids[0].to_pandas(), "visit_id": ids[1].to_pandas(), **columns})


def same_fingerprints(saved: Mapping[str, Any], current: Mapping[str, str]) -> bool:
    """A fingerprint only ever grows at its end, so that one from an earlier format can still be checked."""
    return all(saved.get(key) and value.startswith(saved[key]) for key, value in current.items())


def _digest_by_field(numbers: Codes) -> str:
    """Of which field holds which number in which visit, whatever the order of the rows. Empty with no numbers."""
    if not len(numbers):
        return ""
    fields = pd.util.hash_array(numbers.token.values.to_numpy(zero_copy_only=False))[numbers.token.rows]
    cells = pd.DataFrame({"visit": numbers.visit.astype(np.int64), "field": fields, "number": numbers.number})
    return digest(np.sort(pd.util.hash_pandas_object(cells, index=False).to_numpy()))[:8]


def _text_digest(text: pa.Array) -> str:
    return digest("\0".join(text.to_pylist()))
