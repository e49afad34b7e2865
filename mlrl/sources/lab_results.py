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
from mlrl.sources.column import BLANK_SPELLINGS, Column, DecimalMarks
from mlrl.sources.measurements import FIELD
from mlrl.sources.records import Metadata
from mlrl.sources.scan import Cells
from mlrl.sources.source import Source

BLANK_TESTS = BLANK_SPELLINGS.filter(pc.not_equal(BLANK_SPELLINGS, "na"))  # which is sodium
LONGEST_RESULT = 40  # characters; more is a comment
LARGEST = 1e30
SYNONYMS = {"pos": "positive", "+": "positive", "neg": "negative"}
PLAIN_NUMBER = r"^[-+]?[\d.,' ]*\d\.?(e[-+]?\d+)?$"
# The units that may follow a number, besides those with a slash, a percent sign or a degree.
UNITS = "mm ?hg|mg|g|kg|lbs?|mm|cm|m|in|ml|fl|pg|u|iu|s|sec|min|hrs|days|weeks|years|kpa|bpm"
NUMBER = re.compile(
    r"(?:[<>=≤≥~]+|(?:less|greater) than|about)? ?"
    r"(?P<number>[-+]?(?:\d{1,3}(?: \d{3})* )??[\d.,']*\d(?:e[-+]?\d+)?)"
    rf"(?: ?(?P<unit>(?:[a-zμ#]*/[\da-zμ.^/]*[a-z]\d?|%|°[cf]|{UNITS}))| (?P<count_unit>x?10\S*/\S+)| x?10[*^]\d+)?"
    r"(?:[hl]{1,2}|[*!↑↓]+)?(?: [^\d+-]+)?"  # a flag or a remark, which changes nothing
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
    return test.as_categories().map(lambda name: code_of(FIELD, unicodedata.normalize("NFKC", name).rstrip(".")))


class ResultReader:
    """For the batches of one table. `headings` are all of its columns of results, which share one decimal mark."""

    def __init__(self, headings: list[str], settings: Source, metadata: Metadata) -> None:
        self.headings = headings
        self.metadata = metadata
        self.is_stated = settings.decimal_comma is not None
        self.decimal_comma = settings.decimal_comma if self.is_stated else settings.conventions.decimal_comma
        self._looked_at: Cells | None = None

    def codes(self, cells: Cells, test: Column, unit: Column, headings: list[str] | None = None) -> list[Codes]:
        """The results in the first of `headings`, or of all, that each row fills. Their `visit` is their row.

        `test` is as `codes_of_tests` gives it. A row with no result gives none.
        """
        self._look_for_decimal_mark(cells)
        unit, parts = unit.map(plain_unit), []
        waiting = np.ones(len(cells), bool)
        for heading in headings or self.headings:
            rest, rows = cells.where(waiting), np.flatnonzero(waiting).astype(np.int32)
            found, filled = self._column(rest, heading, test[rows], unit[rows])
            self.metadata.exclude("measurements rows with a blank code", filled & ~test.filled[rows])
            parts += [replace(part, visit=rows[part.visit]).only(part.code.filled) for part in found]
            waiting[rows[filled]] = False
        return [part for part in parts if len(part)]

    def _look_for_decimal_mark(self, cells: Cells) -> None:
        """A batch that does not show it has that of the batch before, or else the training data's."""
        if not self.is_stated and cells is not self._looked_at:
            self._looked_at = cells
            texts = [heading for heading in self.headings if cells.is_text(heading)]
            if self.decimal_comma or any(pc.any(pc.match_substring(cells.batch[name], ",")).as_py() for name in texts):
                shown = DecimalMarks.of([cells[heading] for heading in texts]).decimal_comma
                self.decimal_comma = self.decimal_comma if shown is None else shown
        if self.decimal_comma is not None:
            self.metadata.observe(decimal_comma=self.decimal_comma)

    def _column(self, cells: Cells, heading: str, test: Column, unit: Column) -> tuple[list[Codes], Array]:
        """One column's results, and a mask of the rows that fill it."""
        decimal_comma = self.decimal_comma if cells.is_text(heading) else None
        plain = None if decimal_comma else cells.typed(heading, pa.float64())
        if plain is not None:
            value = plain.to_numpy(zero_copy_only=False)
            return [_numbers(value, test, unit)], np.isfinite(value)

        column = cells[heading]
        is_plain = pc.match_substring_regex(pc.utf8_normalize(column.values, "NFKC"), PLAIN_NUMBER, ignore_case=True)
        written = np.flatnonzero(column.spread(~np.asarray(is_plain, bool), False)).astype(np.int32)
        texts = Column.of(column[written].text())
        readings = [_read(text) for text in texts.values.to_pylist()]
        number, own_unit, suffix, diastolic = (
            Column.of([reading[part] for reading in readings], texts.rows) for part in range(len(Reading._fields))
        )
        # Numbers are parsed together, so that those beside a bound or a flag follow the others' decimal mark.
        plain_numbers = Column.of(pc.if_else(is_plain, column.values, None), column.rows, column.origin)
        value, written_value = np.split(
            Column.concatenate([plain_numbers, number]).numbers(decimal_comma), [len(column)]
        )
        in_words = np.flatnonzero(suffix.filled & ~number.filled).astype(np.int32)
        unread = column.filled.sum() - np.isfinite(value).sum() - np.isfinite(written_value).sum() - len(in_words)
        self.metadata.exclude("measurements rows whose result is a comment or unreadable", int(unread))

        code = test[written].combine(suffix, lambda code, suffix: code and code + (suffix or ""))
        from_text = [
            _numbers(written_value, code, own_unit.otherwise(unit[written])),
            _numbers(diastolic.numbers(), test[written].map(lambda code: f"{code} diastolic"), unit[written]),
            Codes(in_words, code[in_words], np.full(len(in_words), np.nan, np.float32)),
        ]
        parts = [replace(part, visit=written[part.visit]) for part in from_text]
        return [_numbers(value, test, unit), *parts], column.filled


def plain_unit(unit: str) -> str | None:
    """mg/dL and MG / DL are one unit, and so are µmol/L and umol/l."""
    return "".join(unicodedata.normalize("NFKC", unit).lower().replace("μ", "u").split()) or None


def _numbers(number: Array, test: Column, unit: Column) -> Codes:
    rows = np.flatnonzero(np.abs(number) < LARGEST).astype(np.int32)
    return Codes(rows, test[rows], number[rows].astype(np.float32), unit=unit[rows])


def _read(cell: str) -> Reading:
    """A bound, as in <0.2, is read as that number."""
    text = " ".join(unicodedata.normalize("NFKC", cell).lower().replace("\u2212", "-").split())
    if match := NUMBER.fullmatch(text):
        return Reading(match["number"], plain_unit(match["unit"] or match["count_unit"] or ""))
    match = BLOOD_PRESSURE.fullmatch(text)
    if match and int(match["systolic"]) > int(match["diastolic"]):
        return Reading(match["systolic"], suffix=" systolic", diastolic=match["diastolic"])
    words = text.strip(" ._")
    if not words or len(words) > LONGEST_RESULT or words.lstrip("+-") in ("inf", "infinity"):
        return Reading()
    return Reading(suffix=f" = {SYNONYMS.get(words, words)}")
