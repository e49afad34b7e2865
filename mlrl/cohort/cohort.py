"""A cohort: records, a task's samples, the split of the patients and the tokenizer fitted on the training ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np
import pandas as pd

from mlrl.arrays import Array
from mlrl.cohort.giveaways import giveaways
from mlrl.cohort.inheritance import Inheritance, unlearned_icd10
from mlrl.cohort.samples import Samples, apply_exclusions
from mlrl.cohort.score_items import SCORE_INPUTS, check_scorable
from mlrl.cohort.seen import UNSEEN, Seen
from mlrl.cohort.small_cells import patient_count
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
SAME_IDS = "If these are other people who happen to have the training patients' ids, set patients_are_new=true."


@dataclass(frozen=True)
class Cohort:
    records: Records
    task: Task
    settings: CohortSettings
    samples: Samples
    split: Array  # of each patient
    learnable_steps: Array  # a mask of the steps that may be learned from, if their patient is a training patient
    tokenizer: Tokenizer
    tokens: VisitTokens
    metadata: Metadata  # the source's, with this cohort's exclusions added
    exposure: Array  # how much the model that the run starts from has learned from each patient

    @property
    def vocabulary(self) -> Vocabulary:
        return self.tokenizer.vocabulary

    @cached_property
    def training_steps(self) -> Array:
        """A mask of the steps that anything may be fitted on."""
        return self.learnable_steps & (self.split[self.tokens.steps.patient] == TRAIN)

    @property
    def held_out_splits(self) -> tuple[int, ...]:
        return (VAL,) if self.settings.fold == "none" else (VAL, TEST)

    @property
    def training_visits(self) -> Array:
        return self.training_steps[self.tokens.steps.of_visit]

    def rows(self, split: int) -> Array:
        """The samples of a split."""
        return np.flatnonzero(self.split[self.samples.patient] == split)

    def patients_by_outcome(self, split: int) -> dict[str, tuple[int, int]]:
        """How many of a split's patients have a positive sample and how many a negative one, as `Samples.outcomes`."""
        samples = self.samples.take(self.rows(split))
        return {
            when: (patient_count(samples.patient[positive]), patient_count(samples.patient[negative]))
            for when, (positive, negative) in samples.outcomes().items()
        }

    def has_few(self, split: int) -> bool:
        """Whether a split has too few patients of one outcome for intervals. Of horizons, the last counts."""
        *_, counts = self.patients_by_outcome(split).values()
        return min(counts) < SMOKE_TEST_PATIENTS

    @property
    def is_smoke_test(self) -> bool:
        return any(map(self.has_few, self.held_out_splits))

    def patient_count(self, split: int) -> int:
        return patient_count(self.samples.patient[self.rows(split)])

    def check_trainable(self) -> None:
        """Refuses a cohort in which a split lacks one of the outcomes."""
        if not len(self.samples):
            reasons = "".join(
                f"\n  {self.metadata.excluded[reason]:,} {reason}" for reason, _ in self.metadata.flow[1:]
            )
            raise MlrlError(f"task={self.task.name} finds no sample in this data. Left out:{reasons}")
        for split in (TRAIN, *self.held_out_splits):
            for when, (positive, negative) in self.patients_by_outcome(split).items():
                if not (positive and negative):
                    raise MlrlError(
                        f"The {SPLIT_NAMES[split]} split has {positive} patients with a positive sample and {negative} "
                        f"with a negative one{when}; each split needs both. {self._remedy(bool(when))}"
                    )

    def _remedy(self, is_at_a_horizon: bool) -> str:
        if (seen := np.count_nonzero(self.exposure != UNSEEN)) > len(self.exposure) / 2:
            return (
                f"The model of init has learned from {seen:,} of these {len(self.exposure):,} patients. They are never "
                f"tested, and validate only if they did so before. {SAME_IDS}"
            )
        if is_at_a_horizon:
            return "A negative one must have been followed for so long. Use other task.horizons, or more patients."
        return (
            f"The cohort has {self.samples.label.sum():,} positives in {len(self.samples):,} samples. Use more "
            "patients, another task, or another split (data.fold=0 is dealt first)."
        )

    def splits_table(self) -> pd.DataFrame:
        dealt = np.flatnonzero(self.split != LEFT_OUT)
        return pd.DataFrame(
            {
                "patient_id": self.records.patients.id.take(dealt).to_pandas(),
                "split": np.take(SPLIT_NAMES, self.split[dealt]),
            }
        )


def build_cohort(
    records: Records, task: Task, source: Source, settings: CohortSettings, earlier: Inheritance | None = None
) -> Cohort:
    """The task's samples, split by patient, with a tokenizer that has seen only the training visits.

    `earlier` comes from the model that the run starts from.
    """
    if earlier and not source.icd_map and earlier.needs_icd_map(records):
        source = source.model_copy(update={"icd_map": True})
    if records.metadata.untrainable:
        raise MlrlError(records.metadata.untrainable[0])
    metadata, score = records.metadata.copy(), settings.clinical_score
    if score:
        check_scorable(score, records, task.view)
    asked = SCORE_INPUTS[score].features if score else source.features_as_read(metadata.conventions)
    tokenizer = Tokenizer(
        features=_features_for_the_model(asked, metadata),
        code_level=source.code_level,
        icd10_mapped=bool(source.icd_map),
        **task.view.model_dump(),
        max_visits=settings.max_visits,
        requires_visit_id=bool(source.require_visit_id),
        detailed=bool(settings.detail or score),
        reads_principal=bool(settings.detail and not score),
        clinical_score=score,
    )
    if earlier:
        tokenizer = earlier.carried_into(tokenizer)
    if score:
        metadata.unread_features = []  # data.features can add nothing to it
    samples = make_samples(records, task, source, metadata)
    selection = tokenizer.select(records, source.icd_map, metadata, samples)
    steps = selection.steps
    exposure = (earlier.seen if earlier else Seen()).exposure(records)
    split = split_patients(records, samples, settings, source.encoding, metadata, exposure)
    learnable = np.ones(len(steps), bool)
    left_out = {"samples of patients who are in no split": split[samples.patient] == LEFT_OUT}
    if settings.test_after:
        cutoff = np.datetime64(settings.test_after)
        samples = samples.known_before(cutoff, split[samples.patient] != TEST)
        late = (split[samples.patient] != TEST) & (day_of(samples.closes) >= cutoff)
        left_out["training and validation forecasts whose window had not closed by data.test_after"] = late
        learnable = (day_of(steps.ended) < cutoff) & ~steps.from_visits(records.open_stays)
    samples = samples.take(apply_exclusions(metadata, np.ones(len(samples), bool), left_out.items()))
    training = samples.take(split[samples.patient] == TRAIN)
    training_steps = learnable & (split[steps.patient] == TRAIN)
    if earlier and not earlier.grows:
        tokens = VisitTokens.of(selection, tokenizer.bins)
    else:
        days = steps.days_since(steps.last_read(training), training.time)
        tokenizer, tokens = tokenizer.fit(selection, training_steps, days, settings.max_vocabulary, metadata)
        if len(training):  # with none, `check_trainable` says why
            tokenizer = _with_its_target(tokenizer, tokens, training, records, earlier)
    cohort = Cohort(records, task, settings, samples, split, learnable, tokenizer, tokens, metadata, exposure)
    _check_inputs(cohort)
    metadata.notes += tokenizer.target.notes
    metadata.notes += giveaways(tokens, training, tokenizer.reach)
    return cohort


def _with_its_target(
    fitted: Tokenizer, tokens: VisitTokens, training: Samples, records: Records, earlier: Inheritance | None
) -> Tokenizer:
    """With what follows from the training samples, as opposed to their patients' visits."""
    if earlier:
        return earlier.extended(fitted, records).changed(target=earlier.target_for(training))
    return fitted.changed(target=training.target_spec(), unlearned=unlearned_icd10(fitted, tokens, training))


def _check_inputs(cohort: Cohort) -> None:
    """Counts the samples that read less than there is, or nothing. Refuses a question within a stay if all do."""
    samples, steps, tokenizer, metadata = cohort.samples, cohort.tokens.steps, cohort.tokenizer, cohort.metadata
    last, lengths = steps.read_by(samples, tokenizer.reach._replace(most_steps=len(steps)))
    metadata.note("samples cut to their latest data.max_visits visits", lengths > tokenizer.max_visits)
    if not (tokenizer.makes_snapshots and len(samples)):
        return
    is_empty = steps.summed(cohort.tokens.sizes, last, lengths) == 0
    metadata.note("samples that read nothing, as no input was known by their time", is_empty)
    if is_empty.all():
        more = f"Add {', '.join(metadata.unread_features)} with data.features" if metadata.unread_features else ""
        raise MlrlError(
            f"task={cohort.task.name} has nothing to read: none of the {', '.join(tokenizer.features)} is known by a "
            "sample's time. A stay's diagnoses and billed procedures are known only at its end, and there is no "
            f"history of earlier visits within reach. {more or 'It needs events with times, or inputs_at_admission'}."
        )


def _features_for_the_model(asked: Sequence[str], metadata: Metadata) -> list[Feature]:
    """Those that are `asked` for. Any other that was read joins `metadata.unread_features`."""
    for feature in asked:
        if feature not in (*metadata.features, "all"):
            raise MlrlError(
                f"data.features asks for {feature}, which this data lacks. It has: {', '.join(metadata.features)}."
            )
    chosen = [feature for feature in metadata.features if feature in asked or "all" in asked]
    others = {*metadata.features, *metadata.unread_features} - set(chosen)
    metadata.unread_features = [feature for feature in get_args(Feature) if feature in others]
    return chosen
