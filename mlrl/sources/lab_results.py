"""Reading a test's result as laboratories write it: 5.4, <0.2, 5.4 mmol/L, 120/80 or positive."""

import re
import unicodedata
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlrl.arrays import Array
from mlrl.sources.codes import Codes, code_of
from mlrl.sources.column import BLANK_SPELLINGS, Column
from mlrl.sources.measurements import FIELD
from mlrl.sources.records import Metadata
from mlrl.sources.scan import Cells

BLANK_TESTS = BLANK_SPELLINGS.filter(pc.not_equal(BLANK_SPELLINGS, "na"))  # which is sodium
LONGEST_RESULT = 40  # characters; more is a comment
LARGEST = 1e30
SYNONYMS = {"pos": "positive", "+": "positive", "neg": "negative"}
NUMBER = re.compile(
    r"(?:[<>=≤≥~]+|(?:less|greater) than)? ?"
    r"(?P<number>[-+]?[\d.,']*\d(?:e[-+]?\d+)?)"
    r"(?: ?\(?(?:hh?|ll?|high|low|[*!]+)\)?| (?P<unit>\S*[a-z%]\S*)|(?P<joined_unit>[a-zμ%°]\S*))??"
    r"(?: \(?(?:hh?|ll?|high|low|[*!]+)\)?)?"
)
BLOOD_PRESSURE = re.compile(r"(?P<systolic>[1-9]\d{1,2}) ?/ ?(?P<diastolic>[1-9]\d{1,2})(?: ?mm ?hg)?")


class Reading(NamedTuple):
    """What a cell that is no plain number says. All may be None."""

    number: str | None = None
    unit: str | None = None
    suffix: str | None = None  # to the test's code
    diastolic: str | None = None


def codes_of_tests(test: Column) -> Column:
    """As in measurement:creatinine."""
    return test.as_categories().map(lambda name: code_of(FIELD, name))


def result_codes(cells: Cells, test: Column, unit: Column, headings: list[str], metadata: Metadata) -> list[Codes]:
    """The results in the first of the columns `headings` that each row fills. `visit` is, for now, their row.

    `test` is as `codes_of_tests` gives it. A row with no result gives none.
    """
    unit, parts = unit.map(plain_unit), []
    waiting = np.ones(len(cells), bool)
    for heading in headings:
        rest, rows = cells.where(waiting), np.flatnonzero(waiting).astype(np.int32)
        found, filled = _results(rest, heading, test[rows], unit[rows], metadata)
        metadata.exclude("measurements rows with a blank code", filled & ~test.filled[rows])
        parts += [replace(part, visit=rows[part.visit]).only(part.code.filled) for part in found]
        waiting[rows[filled]] = False
    return [part for part in parts if len(part)]


def plain_unit(unit: str) -> str | None:
    """mg/dL and MG / DL are one unit, and so are µmol/L and umol/l."""
    return "".join(unicodedata.normalize("NFKC", unit).lower().replace("μ", "u").split()) or None


def _results(cells: Cells, heading: str, test: Column, unit: Column, metadata: Metadata) -> tuple[list[Codes], Array]:
    """One column's results, and a mask of the rows that fill it."""
    plain = cells.typed(heading, pa.float64())
    if plain is not None:
        number = plain.to_numpy(zero_copy_only=False)
        return [_numbers(number, test, unit)], np.isfinite(number)
    column = cells[heading]
    number = column.numbers()
    rows = np.flatnonzero(column.filled & np.isnan(number)).astype(np.int32)
    written = _written_results(Column.of(column[rows].text(), origin=column.origin), test[rows], unit[rows], metadata)
    return [_numbers(number, test, unit), *(replace(part, visit=rows[part.visit]) for part in written)], column.filled


def _numbers(number: Array, test: Column, unit: Column) -> Codes:
    rows = np.flatnonzero(np.abs(number) < LARGEST).astype(np.int32)
    return Codes(rows, test[rows], number[rows].astype(np.float32), unit=unit[rows])


def _written_results(column: Column, test: Column, unit: Column, metadata: Metadata) -> list[Codes]:
    if not len(column):
        return []
    readings = [_read(text) for text in column.values.to_pylist()]
    number, own_unit, suffix, diastolic = (
        Column.of(values, column.rows, column.origin) for values in zip(*readings, strict=True)
    )
    value, in_words = number.numbers(), suffix.filled & ~number.filled
    metadata.exclude("measurements rows whose result is a comment or unreadable", np.isnan(value) & ~in_words)
    code = test.combine(suffix, lambda code, suffix: code and code + (suffix or ""))
    rows = np.flatnonzero(in_words).astype(np.int32)
    return [
        _numbers(value, code, own_unit.otherwise(unit)),
        _numbers(diastolic.numbers(), test.map(lambda code: f"{code} diastolic"), unit),
        Codes(rows, code[rows], np.full(len(rows), np.nan, np.float32)),
    ]


def _read(cell: str) -> Reading:
    """A bound, as in <0.2, is read as that number."""
    text = " ".join(unicodedata.normalize("NFKC", cell).lower().replace("\u2212", "-").split())
    if match := NUMBER.fullmatch(text):
        return Reading(match["number"], plain_unit(match["unit"] or match["joined_unit"] or ""))
    match = BLOOD_PRESSURE.fullmatch(text)
    if match and int(match["systolic"]) > int(match["diastolic"]):
        return Reading(match["systolic"], suffix=" systolic", diastolic=match["diastolic"])
    words = text.strip(" ._")
    if not words or len(words) > LONGEST_RESULT or words.lstrip("+-") in ("inf", "infinity"):
        return Reading()
    return Reading(suffix=f" = {SYNONYMS.get(words, words)}")
