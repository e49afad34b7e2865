"""Who the samples are, by split and by outcome: age, sex, groups, common codes, numbers, and what is missing."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mlrl.arrays import Array, mask_of, rows_by_key, with_spare
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.groups import group_columns, groups_in, levels_of
from mlrl.cohort.small_cells import hidden_levels, listed_levels, patient_count, patients_by_level
from mlrl.cohort.splits import SPLIT_NAMES, TRAIN
from mlrl.cohort.token_words import condition_of, field_name, in_words
from mlrl.config import SMALLEST_GROUP
from mlrl.results import DEVELOPMENT, Characteristic, Development, Size
from mlrl.sources.codes import field_of
from mlrl.sources.column import BLANK
from mlrl.sources.features import FEATURE_OF_FIELD
from mlrl.sources.icd_catalogue import icd_names
from mlrl.sources.measurements import is_test, names_of

MOST_CODES = {"diagnoses": 8, "drugs": 4}
MOST_FIELDS, MOST_MEDIANS, MOST_MISSING = 10, 16, 60
MOST_GROUP_LEVELS, MOST_FIELD_LEVELS = 12, 6
# The columns of each block add up to all samples, so one of its cells is never hidden alone.
BLOCKS = (("all",), SPLIT_NAMES, ("positive", "negative"))


@dataclass(frozen=True)
class Columns:
    """The samples of each column of the table. One with no sample is left out."""

    rows: dict[str, Array]
    patient: Array  # of each sample

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        label = cohort.samples.label
        rows = {"all": np.arange(len(label)), "positive": np.flatnonzero(label), "negative": np.flatnonzero(~label)}
        if cohort.vocabulary.target.kind == "categories":  # which has no label
            del rows["negative"]
        rows |= {name: cohort.rows(split) for split, name in enumerate(SPLIT_NAMES)}
        return cls({name: own for name, own in rows.items() if len(own)}, cohort.samples.patient)

    def counts(self, level: Array, level_count: int) -> list[dict[str, list[float] | None]]:
        """For each level, its number of samples in each column, or None where that is hidden."""
        hidden = {name: hidden_levels(level[own], self.patient[own], level_count) for name, own in self.rows.items()}
        cells: list[dict[str, list[float] | None]] = [{} for _ in range(level_count)]
        for block in BLOCKS:
            names = [name for name in block if name in self.rows]
            is_hidden = np.any([hidden[name] for name in ("all", *names)], axis=0)
            for name in names:
                counts = np.bincount(level[self.rows[name]], minlength=level_count).tolist()
                for number, count in enumerate(counts):
                    cells[number][name] = None if is_hidden[number] else [count]
        return cells

    def count(self, mask: Array) -> dict[str, list[float] | None]:
        return self.counts(mask.astype(np.int8), 2)[1]

    def quartiles(self, values: Array) -> dict[str, list[float] | None]:
        """Of the values that are not NaN."""
        cells: dict[str, list[float] | None] = {}
        for name, own in self.rows.items():
            known = own[~np.isnan(values[own])]
            cells[name] = None
            if patient_count(self.patient[known]) >= SMALLEST_GROUP:
                cells[name] = [float(f"{value:.4g}") for value in np.quantile(values[known], [0.25, 0.5, 0.75])]
        return cells


def characteristics(cohort: Cohort, preferred: Collection[str] = ()) -> tuple[dict[str, Size], list[Characteristic]]:
    """The sizes of the table's columns, and its rows.

    Among codes and numbers, those whose key is `preferred` come before the commonest.
    """
    return _described(cohort, Columns.of(cohort), preferred)


def development_of(cohort: Cohort) -> Development:
    """The table of the training samples, for a saved model to keep. No other patient has any part in it."""
    training = replace(cohort, samples=cohort.samples.take(cohort.rows(TRAIN)))
    sizes, rows = _described(training, Columns({"all": np.arange(len(training.samples))}, training.samples.patient), ())
    renamed = [row | {"cells": {DEVELOPMENT: row["cells"]["all"]}} for row in rows]
    return {"size": sizes["all"], "characteristics": renamed}


def _described(
    cohort: Cohort, columns: Columns, preferred: Collection[str]
) -> tuple[dict[str, Size], list[Characteristic]]:
    samples = cohort.samples
    sizes: dict[str, Size] = {
        name: {
            "samples": len(own),
            "patients": patient_count(samples.patient[own]),
            "positives": int(samples.label[own].sum()),
        }
        for name, own in columns.rows.items()
    }
    if patient_count(samples.patient) < SMALLEST_GROUP:
        return sizes, []
    table = _Table(cohort, columns, preferred)
    groups = groups_in(pd.DataFrame(group_columns(cohort.records, samples)))
    rows = [table.median("age", "Age, years", samples.age(cohort.records))] if "age" in groups else []
    rows.append(table.median("visits read", "Visits read", table.lengths.astype(float)))
    for name, values in groups.items():
        rows += table.levels(name, values, MOST_GROUP_LEVELS)
    return sizes, [*rows, *table.fields(without=set(map(field_of, groups))), *table.codes(), *table.numbers()]


class _Table:
    """A code counts if it is anywhere in a sample's history. Of a field or a test, the latest value there counts."""

    def __init__(self, cohort: Cohort, columns: Columns, preferred: Collection[str]) -> None:
        self.cohort, self.columns, self.preferred = cohort, columns, preferred
        self.tokens = cohort.tokens
        self.names: list[str] = cohort.tokens.names.to_pylist()
        # What is commonest is judged in the steps of the patients who are described.
        self.own_steps = mask_of(cohort.samples.patient, len(cohort.records.patients))[cohort.tokens.steps.patient]
        self.step_counts = cohort.tokens.counts(self.own_steps)
        self.last, self.lengths = cohort.tokens.steps.read_by(cohort.samples, cohort.tokenizer.reach)

    def median(self, key: str, name: str, values: Array, heading: str = "") -> Characteristic:
        return {"key": key, "heading": heading, "name": name, "kind": "median", "cells": self.columns.quartiles(values)}

    def levels(self, group: str, values: pd.Series, most: int) -> Iterator[Characteristic]:
        """A row for each of the commonest values."""
        level, names = levels_of(values)
        cells = self.columns.counts(level, len(names))
        sizes = patients_by_level(level, self.columns.patient, len(names))
        heading = group.replace("_", " ").capitalize()
        for number in listed_levels(sizes, most):
            key, name = f"{group}: {names[number]}", names[number]
            yield {"key": key, "heading": heading, "name": name, "kind": "count", "cells": cells[number]}

    def fields(self, without: Collection[str]) -> Iterator[Characteristic]:
        """The fields that hold words. Only outpatient visits have a `setting`, so its latest value would mislead."""
        passed_over = {*without, "setting", *self.tokens.numbers}
        keys = [None if field in passed_over else field for field in map(field_name, self.names)]
        words = pd.Series([self._value_in_words(name) for name in self.names] + [None], dtype="str")
        for field, (token, step) in self._commonest(keys, MOST_FIELDS).items():
            latest = with_spare(token, BLANK)[self._latest(step)]
            yield from self.levels(field, words.take(latest), MOST_FIELD_LEVELS)

    def codes(self) -> Iterator[Characteristic]:
        for feature, most in MOST_CODES.items():
            is_wanted = (FEATURE_OF_FIELD.get(field) == feature for field in self.tokens.fields)
            keys = [condition_of(name) if wanted else None for name, wanted in zip(self.names, is_wanted, strict=True)]
            found = self._commonest(keys, most)
            names = icd_names(found) | names_of(found, self.cohort.metadata.names)
            for key, (_, step) in found.items():
                has = self._latest(step) != BLANK
                if patient_count(self.columns.patient[has]) >= SMALLEST_GROUP:
                    name, cells = in_words(key, names), self.columns.count(has)
                    yield {"key": key, "heading": f"Common {feature}", "name": name, "kind": "count", "cells": cells}

    def numbers(self) -> Iterator[Characteristic]:
        """Fields before tests, and the commonest first."""
        numbers = {key: found for key, found in self.tokens.numbers.items() if key != "age"}
        counts = {key: np.count_nonzero(self.own_steps[found.step]) for key, found in numbers.items()}
        keys = sorted(
            filter(counts.get, counts), key=lambda key: (key not in self.preferred, is_test(key), -counts[key], key)
        )
        names = names_of(keys, self.cohort.metadata.names)
        for place, key in enumerate(keys[:MOST_MISSING]):
            step, value = numbers[key]
            order = np.lexsort((value, step))  # of several in one step, the highest
            latest = with_spare(value[order], np.nan)[self._latest(step[order])]
            is_missing, name = np.isnan(latest), in_words(key, names)
            if patient_count(self.columns.patient[~is_missing]) < SMALLEST_GROUP:
                continue
            if place < MOST_MEDIANS:
                yield self.median(key, name, latest, heading="Latest values")
            cells = self.columns.count(is_missing)
            yield {"key": key, "heading": "", "name": name, "kind": "missing", "cells": cells}

    def _value_in_words(self, token: str) -> str:
        return self.cohort.metadata.names.get(token) or token.partition(":")[2]

    def _commonest(self, keys: list[str | None], most: int) -> dict[str, tuple[Array, Array]]:
        """`keys` has one for each name of a token, or None. Gives for the commonest each token held, and its step."""
        totals = pd.Series(self.step_counts).groupby(pd.Series(keys, dtype="str")).sum()
        chosen = sorted(totals.index[totals > 0], key=lambda key: (key not in self.preferred, -totals[key]))[:most]
        if not chosen:
            return {}
        number = pd.Index(chosen).get_indexer(pd.Index(keys, dtype="str")).astype(np.int8)[self.tokens.ids]
        held = np.flatnonzero(number != BLANK)
        token, step = self.tokens.ids[held], np.searchsorted(self.tokens.offsets, held, "right") - 1
        return {chosen[own]: (token[rows], step[rows]) for own, rows in rows_by_key(number[held]).items()}

    def _latest(self, step: Array) -> Array:
        return self.tokens.steps.latest_among(step, self.last, self.lengths)
