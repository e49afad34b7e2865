"""The tokens of every step, and the numbers behind them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from mlrl.arrays import Array, distinct_by_row, offsets_of, rows_by_key
from mlrl.cohort.courses import COUNT, COURSE, LAST, Courses
from mlrl.cohort.steps import Steps
from mlrl.cohort.vocabulary import Bins, bin_names
from mlrl.sources.column import Column

TOKENS_AT_ONCE = 4_000_000


class Numbers(NamedTuple):
    """The values of one field or test."""

    step: Array
    value: Array


@dataclass(frozen=True)
class Selection:
    """What a model reads of some records, coded as it reads it."""

    steps: Steps
    step: Array  # of each event
    code: Column
    value: Array
    courses: Courses

    @cached_property
    def numeric_fields(self) -> dict[str, Array]:
        """For each field of numbers, its rows among the events."""
        numeric = np.flatnonzero(~np.isnan(self.value))
        by_field = rows_by_key(self.code.rows[numeric])
        return {self.code.values[field].as_py(): numeric[rows] for field, rows in by_field.items()}

    def field_values(self, steps: Array) -> dict[str, Array]:
        """The values of each field that has any in the masked steps."""
        values = {field: self.value[rows[steps[self.step[rows]]]] for field, rows in self.numeric_fields.items()}
        return {field: found for field, found in values.items() if len(found)}


@dataclass(frozen=True)
class VisitTokens:
    """Step s holds names[ids[offsets[s] : offsets[s + 1]]]: its distinct codes in text order, and then its tests."""

    names: pa.StringArray
    ids: Array
    offsets: Array
    selection: Selection  # which they were made from
    event_ids: Array  # the token of each of its events
    test_ids: Array  # the token of each of its tests

    @classmethod
    def of(cls, selection: Selection, bins: Bins) -> Self:
        """A plain code is its own token, and so is a test. A field's number gets that of its bin."""
        names, rows, courses = selection.code.values.to_pylist(), selection.code.rows.copy(), selection.courses
        for field, where in selection.numeric_fields.items():
            if field in bins:
                rows[where] = len(names) + np.searchsorted(np.array(bins[field], np.float32), selection.value[where])
                names += bin_names(field, bins[field])
        ordered = pa.array(sorted({*names, *courses.tokens}), pa.string())
        event_ids, test_ids = (
            Column.of(names, rows).positions_in(ordered),
            Column.of(courses.tokens).positions_in(ordered),
        )
        codes, offsets = distinct_by_row(selection.step, event_ids, len(selection.steps))
        ids = codes
        if len(courses):
            ids, is_test = np.empty(len(codes) + len(courses), np.int32), _is_test(np.diff(offsets), courses.sizes)
            ids[~is_test], ids[is_test] = codes, test_ids[courses.test]
        return cls(ordered, ids, offsets + courses.offsets, selection, event_ids, test_ids)

    @property
    def steps(self) -> Steps:
        return self.selection.steps

    @property
    def sizes(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def fields(self) -> list[str]:
        """The field of each name."""
        return [name.partition(":")[0] for name in self.names.to_pylist()]

    def counts(self, steps: Array) -> Array:
        """How many of the masked steps hold each name."""
        counts, chosen = np.zeros(len(self.names), np.int64), np.repeat(steps, self.sizes)
        for start in range(0, len(self.ids), TOKENS_AT_ONCE):  # as bincount copies its input into wider integers
            part = slice(start, start + TOKENS_AT_ONCE)
            counts += np.bincount(self.ids[part][chosen[part]], minlength=len(counts))
        return counts

    def summed_by_step(self, by_token: Array) -> Array:
        """From a number or a mask for each of `ids` to each step's total."""
        return np.diff(offsets_of(by_token)[self.offsets])

    def values(self) -> Array:
        """[ids, COURSE] in the source's units; NaN for a plain code. A field's number is a course of one result."""
        selection, courses = self.selection, self.selection.courses
        code_sizes = self.sizes - courses.sizes
        is_test = _is_test(code_sizes, courses.sizes)
        values = np.full((len(self.ids), len(COURSE)), np.nan, np.float32)
        values[is_test] = courses.values

        numeric, codes = np.flatnonzero(~np.isnan(selection.value)), np.flatnonzero(~is_test)
        keys = np.repeat(np.arange(len(code_sizes)), code_sizes) * len(self.names) + self.ids[codes]
        event_keys = selection.step[numeric].astype(np.int64) * len(self.names) + self.event_ids[numeric]
        rows = codes[np.searchsorted(keys, event_keys)]
        np.fmax.at(values[:, LAST], rows, selection.value[numeric])  # of several in one bin, the highest
        values[rows, :COUNT], values[rows, COUNT] = values[rows, LAST, None], 1
        return values

    @cached_property
    def numbers(self) -> dict[str, Numbers]:
        """Each field's values, and each test's last result in every step that has one."""
        return self.numbers_in(np.ones(len(self.steps), bool))

    def numbers_in(self, steps: Array) -> dict[str, Numbers]:
        """The same, of the masked steps."""
        selection, courses = self.selection, self.selection.courses
        chosen = {field: rows[steps[selection.step[rows]]] for field, rows in selection.numeric_fields.items()}
        fields = {
            name: Numbers(selection.step[rows], selection.value[rows]) for name, rows in chosen.items() if len(rows)
        }
        with_numbers = np.repeat(steps, courses.sizes) & ~np.isnan(courses.values[:, LAST])
        step, last, test = courses.step[with_numbers], courses.values[with_numbers, LAST], courses.test[with_numbers]
        return fields | {
            courses.tokens[own]: Numbers(step[rows], last[rows]) for own, rows in rows_by_key(test).items()
        }


def _is_test(code_sizes: Array, test_sizes: Array) -> Array:
    """A mask over all tokens, from how many codes and how many tests each step has."""
    return np.repeat(np.tile([False, True], len(code_sizes)), np.column_stack([code_sizes, test_sizes]).ravel())
