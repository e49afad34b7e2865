"""Dealing patients, never samples, into training, validation and test."""

from datetime import date
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from mlrl.arrays import Array, earliest_by
from mlrl.cohort.samples import Samples
from mlrl.cohort.score_items import ScoreName
from mlrl.cohort.seen import TRAINED, UNSEEN
from mlrl.errors import MlrlError, Settings
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata, Records
from mlrl.sources.scan import scan
from mlrl.sources.settings import UserPath
from mlrl.sources.times import day_of

FOLDS = 10
TRAIN, VAL, TEST, LEFT_OUT = range(4)
WITHOUT_SAMPLES = 2  # among `_outcome_groups`
SPLIT_NAMES = ("train", "val", "test")
SPELLINGS = {TRAIN: "^train(ing)?$", VAL: "^(val|valid|validation|tuning|dev)$", TEST: "^(test|testing|held[-_ ]?out)$"}
DRAWN_FOR_VALIDATION = "training patients who validate, as data.splits names nobody for that"
DEALT_AROUND = "patients who are never tested, as the model of init has learned from them"


class CohortSettings(Settings):
    """The `data` keys that apply once the source has been read."""

    detail: bool | None = None
    clinical_score: ScoreName | None = None
    max_visits: int = Field(default=100, gt=0, le=2_000)
    max_vocabulary: PositiveInt = 20_000
    fold: int | Literal["none"] = 0
    split_seed: NonNegativeInt = 0
    splits: UserPath | None = None
    test_after: date | None = None

    @field_validator("fold", mode="before")
    @classmethod
    def _one_of_the_folds(cls, fold: Any) -> Any:
        if is_final(fold):
            return "none"
        if str(fold) not in map(str, range(FOLDS)):
            raise ValueError(f"give a fold from 0 to {FOLDS - 1}, or none for a final model")
        return fold


def is_final(fold: Any) -> bool:
    """Whether data.fold asks for a model with no test patients."""
    return isinstance(fold, str) and fold.lower() == "none"


def split_patients(
    records: Records, samples: Samples, settings: CohortSettings, encoding: str, tally: Metadata, exposure: Array
) -> Array:
    """Each patient's split: TRAIN, VAL, TEST or LEFT_OUT. Folds get equal shares of each outcome.

    `exposure` is how much an earlier model has learned from each patient. Nobody whom it has seen is tested, and
    nobody whom it was trained on validates.
    """
    if settings.splits and settings.test_after:
        raise MlrlError("data.splits and data.test_after each decide who is tested. Set only one.")
    if settings.test_after and settings.fold == "none":
        raise MlrlError("data.fold=none tests nobody, so data.test_after has no use. Leave it out.")
    group, chosen = _outcome_groups(samples, len(records.patients)), 0 if settings.fold == "none" else settings.fold
    if settings.splits:
        split = _from_file(records, settings, encoding, tally)
    elif settings.test_after:
        split = _by_date(records, samples, settings.test_after)
    else:
        split = _by_fold(_deal(group, settings.split_seed), chosen, exposure, group < WITHOUT_SAMPLES)
        tally.note(DEALT_AROUND, exposure != UNSEEN)
    if settings.splits and (split == VAL).any() and (chosen or settings.split_seed):
        raise MlrlError("data.splits names the validation patients, so data.fold and data.split_seed have no use.")
    if settings.fold == "none":
        split[split == TEST] = TRAIN
    untestable, biased = (split == TEST) & (exposure != UNSEEN), (split == VAL) & (exposure == TRAINED)
    tally.exclude("test patients whom the model of init has learned from", untestable)
    tally.note("validation patients who train instead, as the model of init was trained on them", biased)
    split[untestable], split[biased] = LEFT_OUT, TRAIN
    if (settings.splits or settings.test_after) and not (split == VAL).any():
        training = np.flatnonzero(split == TRAIN)
        turn = (_deal(group[training], settings.split_seed) - chosen) % FOLDS
        may_validate = exposure[training] != TRAINED
        split[training[may_validate & (turn < _folds_for(1 / FOLDS, may_validate))]] = VAL
        tally.note(DRAWN_FOR_VALIDATION, (split == VAL) & bool(settings.splits))
    return split


def _by_fold(fold: Array, chosen: int, exposure: Array, has_samples: Array) -> Array:
    """The chosen fold is tested and the next validates. Where few patients may, further folds join them.

    There are then fewer test sets to choose from, and no two of them overlap.
    """
    may_test, may_validate = exposure == UNSEEN, exposure != TRAINED
    share = min(1 / FOLDS, may_validate[has_samples].sum() / max(2 * has_samples.sum(), 1))
    test_folds = _folds_for(share, may_test[has_samples])
    turn = (fold - chosen % (FOLDS // test_folds) * test_folds) % FOLDS
    tested = may_test & (turn < test_folds)
    if may_test.all():  # in a small cohort, the shares that are left may round to another fold
        return np.select([tested, turn == 1], [TEST, VAL], TRAIN)
    may_validate &= ~tested
    validates = may_validate & ((turn - test_folds) % FOLDS < _folds_for(share, may_validate[has_samples]))
    return np.select([tested, validates], [TEST, VAL], TRAIN)


def _folds_for(share: float, eligible: Array) -> int:
    """How many folds it takes for those in the mask `eligible` to make up about this share of everyone."""
    return int(np.clip(round(FOLDS * share * len(eligible) / max(eligible.sum(), 1)), 1, FOLDS))


def inner_splits(split: Array, samples: Samples, folds: int, seed: int, exposure: Array) -> list[Array]:
    """As many splits, in each of which another share of the training and validation patients validates.

    Those whom an earlier model was trained on never do.
    """
    pooled = np.flatnonzero(((split == TRAIN) | (split == VAL)) & (exposure != TRAINED))
    fold = _deal(_outcome_groups(samples, len(split))[pooled], seed, folds)
    splits = [split.copy() for _ in range(folds)]
    for number, inner in enumerate(splits):
        inner[pooled] = np.where(fold == number, VAL, TRAIN)
        if len(np.unique(samples.label[inner[samples.patient] == VAL])) < 2:
            raise MlrlError(
                f"With model.folds={folds}, a fold of the training and validation patients lacks one of the outcomes. "
                "Use fewer folds, or a single model."
            )
    return splits


def _outcome_groups(samples: Samples, patient_count: int) -> Array:
    """0 for a patient with a positive sample, 1 for one with only negatives, and 2 for one with none."""
    group = np.full(patient_count, WITHOUT_SAMPLES)
    group[samples.patient] = 1
    group[samples.patient[samples.label]] = 0
    return group


def _deal(group: Array, seed: int, folds: int = FOLDS) -> Array:
    """Patients are in id order, so the folds do not depend on the order of the rows."""
    shuffled = np.random.default_rng(seed).permutation(len(group))
    fold = np.empty(len(group), np.int64)
    for kind in range(3):
        members = shuffled[group[shuffled] == kind]
        fold[members] = np.arange(len(members)) % folds
    return fold


def _from_file(records: Records, settings: CohortSettings, encoding: str, tally: Metadata) -> Array:
    if not (settings.splits and settings.splits.is_file()):
        raise MlrlError(f"data.splits={settings.splits} is no file. Give one with the columns patient_id and split.")
    table = scan(settings.splits, [("patient_id", "subject_id"), "split"], encoding=encoding)
    ids = table["patient_id"].ids()
    given = np.select([table["split"].matches(pattern) for pattern in SPELLINGS.values()], list(SPELLINGS), LEFT_OUT)
    table["split"].check(given == LEFT_OUT, "is no split. Use train, val or test.")
    patient = ids.ids_in(records.patients.id)
    split = np.full(len(records.patients), LEFT_OUT)
    split[patient[patient != BLANK]] = given[patient != BLANK]
    ids.check((patient != BLANK) & (split[patient] != given), "is a patient in more than one split. Keep each in one.")
    tally.exclude("rows of data.splits whose patient is not in the data", patient == BLANK)
    tally.exclude("patients whom data.splits does not name", split == LEFT_OUT)
    return split


def _by_date(records: Records, samples: Samples, test_after: date) -> Array:
    if not records.metadata.dated or records.metadata.shifted_dates:
        raise MlrlError("data.test_after needs real calendar dates, and this data's are absent or shifted. Use folds.")
    if np.isnat(samples.closes).any():
        raise MlrlError("data.test_after needs a task whose window closes: a forecast, or task=labels with task.days.")
    first_seen = earliest_by(records.visits.patient, records.visits.admitted, len(records.patients))
    return np.where(day_of(first_seen) > np.datetime64(test_after), TEST, TRAIN)
