"""Dealing patients, never samples, into training, validation and test."""

from datetime import date

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from mlrl.arrays import Array, earliest_by
from mlrl.cohort.samples import Samples
from mlrl.errors import MlrlError, Settings
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata, Records
from mlrl.sources.scan import scan
from mlrl.sources.settings import UserPath
from mlrl.sources.times import day_of

FOLDS = 10
TRAIN, VAL, TEST, LEFT_OUT = range(4)
SPLIT_NAMES = ("train", "val", "test")
SPELLINGS = {TRAIN: "^train(ing)?$", VAL: "^(val|valid|validation|tuning|dev)$", TEST: "^(test|testing|held[-_ ]?out)$"}


class CohortSettings(Settings):
    """The `data` keys that apply once the source has been read."""

    max_visits: int = Field(default=100, gt=0, le=2_000)
    max_vocabulary: PositiveInt = 20_000
    fold: int = Field(default=0, ge=0, lt=FOLDS)
    split_seed: NonNegativeInt = 0
    splits: UserPath | None = None
    test_after: date | None = None


def split_patients(
    records: Records, samples: Samples, settings: CohortSettings, encoding: str, tally: Metadata
) -> Array:
    """Each patient's split: TRAIN, VAL, TEST or LEFT_OUT. Folds get equal shares of each outcome."""
    if settings.splits and settings.test_after:
        raise MlrlError("data.splits and data.test_after each decide who is tested. Set only one.")
    group = np.full(len(records.patients), 2)
    group[samples.patient] = 1
    group[samples.patient[samples.label]] = 0
    if settings.splits:
        split = _from_file(records, settings, encoding, tally)
    elif settings.test_after:
        split = _by_date(records, samples, settings.test_after)
    else:
        fold = _deal(group, settings.split_seed)
        return np.select([fold == settings.fold, fold == (settings.fold + 1) % FOLDS], [TEST, VAL], TRAIN)
    if (split == VAL).any() and (settings.fold or settings.split_seed):
        raise MlrlError("data.splits names the validation patients, so data.fold and data.split_seed have no use.")
    if not (split == VAL).any():
        training = np.flatnonzero(split == TRAIN)
        split[training[_deal(group[training], settings.split_seed) == settings.fold]] = VAL
    return split


def _deal(group: Array, seed: int) -> Array:
    """Patients are in id order, so the folds do not depend on the order of the rows."""
    shuffled = np.random.default_rng(seed).permutation(len(group))
    fold = np.empty(len(group), np.int64)
    for kind in range(3):
        members = shuffled[group[shuffled] == kind]
        fold[members] = np.arange(len(members)) % FOLDS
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
