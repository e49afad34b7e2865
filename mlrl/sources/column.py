"""A column of text, held as its distinct values so that each is cleaned and parsed once."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlrl.arrays import Array, ranges, with_spare
from mlrl.errors import MlrlError

BLANK = -1
NO_VALUES = pa.array([], pa.string())
SPREADSHEET_ERRORS = ["#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#spill!", "#calc!"]
BLANK_SPELLINGS = pa.array(["", "na", "n/a", "nan", "nat", "<na>", "null", "\\n", "?", "-", ".", *SPREADSHEET_ERRORS])
THOUSANDS_OR_DECIMAL = (
    "could be thousands or a decimal. Use a decimal point, or for measurements set data.decimal_comma=true or false."
)
WHOLE_DECIMAL = r"^(-?\d+)[.,]0{1,2}$"
YES, NO = r"^(1([.,]0+)?|true|t|yes|y)$", r"^(0([.,]0+)?|false|f|no|n|none)$"


@dataclass(frozen=True)
class Column:
    rows: Array  # for each row, its position in `values`, or BLANK
    values: pa.StringArray
    origin: str = ""  # the file and column, for messages

    @classmethod
    def of(cls, values: Sequence[str | None] | pa.Array, rows: Array | None = None, origin: str = "") -> Self:
        """The column values[rows]. The values may repeat, and None is blank."""
        encoded = (values if isinstance(values, pa.Array) else pa.array(values, pa.string())).dictionary_encode()
        positions = encoded.indices.fill_null(BLANK).to_numpy()
        return cls(positions if rows is None else _spread(positions, rows, BLANK), encoded.dictionary, origin)

    @classmethod
    def constant(cls, value: str | None, length: int, origin: str = "") -> Self:
        if value is None:
            return cls(np.full(length, BLANK, np.int32), NO_VALUES, origin)
        return cls(np.zeros(length, np.int32), pa.array([value]), origin)

    @classmethod
    def from_cells(cls, cells: pa.Array, rows: Array, origin: str, blanks: pa.Array = BLANK_SPELLINGS) -> Self:
        """The distinct cells[rows], with no stray spaces, one spelling of accents, and 'missing' as a blank."""
        text = _composed(pc.utf8_trim(cells, ' \t\r\n\xa0\ufeff\u200b"'))
        is_blank = pc.is_in(pc.utf8_lower(text), blanks)
        if not text.equals(cells):  # cells that differed may now be equal
            return cls.of(pc.if_else(is_blank, None, text), rows, origin)
        kept = ~np.asarray(is_blank, bool)
        position = np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, BLANK)
        return cls(_spread(position, rows, BLANK), text.filter(kept), origin)

    @classmethod
    def concatenate(cls, columns: Sequence[Column]) -> Self:
        starts = np.cumsum([0, *(len(column.values) for column in columns)]).tolist()
        rows = [np.where(c.filled, c.rows + start, BLANK) for c, start in zip(columns, starts, strict=False)]
        return cls.of(pa.concat_arrays([c.values for c in columns]), np.concatenate(rows), columns[0].origin)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: Array) -> Column:
        return Column(self.rows[selection], self.values, self.origin)

    @property
    def filled(self) -> Array:
        return self.rows != BLANK

    def text(self) -> pa.StringArray:
        return self.values.take(pa.array(self.rows, mask=~self.filled))

    def spread(self, per_value: Any, blank: Any) -> Array:
        """Give each row what `per_value` holds for its value."""
        return _spread(np.asarray(per_value), self.rows, blank)

    def map(self, change: Callable[[str], str | None]) -> Column:
        return Column.of([change(value) for value in self.values.to_pylist()], self.rows, self.origin)

    def combine(self, other: Column, join: Callable[[Any, Any], str | None]) -> Column:
        """Each row's two values as one. `join` gets None for a blank, and is called once for each distinct pair."""
        firsts, seconds = [None, *self.values.to_pylist()], [None, *other.values.to_pylist()]
        rows, pairs = pd.factorize((self.rows + np.int64(1)) * len(seconds) + (other.rows + 1))
        joined = [join(firsts[pair // len(seconds)], seconds[pair % len(seconds)]) for pair in pairs.tolist()]
        return Column.of(joined, rows, self.origin)

    def otherwise(self, other: Column) -> Column:
        """With each blank filled from the same row of `other`."""
        rows = np.arange(len(self))
        return Column.concatenate([self, other])[np.where(self.filled, rows, rows + len(self))]

    def split(self, separator: str) -> tuple[Array, Column]:
        """The pieces of cells that hold several values: the row that each came from, and the pieces."""
        pieces = pc.split_pattern(self.values, separator)
        counts, starts = self.spread(pc.list_value_length(pieces), 0), self.spread(pieces.offsets[:-1], 0)
        rows = np.repeat(np.arange(len(self), dtype=np.int32), counts)
        found = Column.of(pieces.flatten(), ranges(starts, counts))
        return rows, Column.from_cells(found.values, found.rows, self.origin)

    def as_categories(self) -> Column:
        """In lower case, and with one spelling for 7, 07 and 7.0."""
        return Column.of(
            loose_ids(pc.replace_substring_regex(self.values, WHOLE_DECIMAL, r"\1")), self.rows, self.origin
        )

    def matches(self, pattern: str) -> Array:
        found = pc.match_substring_regex(self.values, pattern, ignore_case=True) if len(self.values) else []
        return self._rows_with(np.asarray(found, bool))

    def among(self, choices: Sequence[object]) -> Array:
        found = pc.is_in(self.values, pa.array([str(choice) for choice in choices], pa.string()))
        return self._rows_with(np.asarray(found, bool))

    def _rows_with(self, chosen_values: Array) -> Array:
        # Most questions are checks that no value fails, and then the rows need not be read.
        return self.spread(chosen_values, False) if chosen_values.any() else np.zeros(len(self), bool)

    def positions_in(self, ids: pa.StringArray) -> Array:
        """Where each row's value stands in `ids`, or BLANK."""
        return self.spread(pc.index_in(self.values, ids).fill_null(BLANK), BLANK)

    def ids_in(self, ids: pa.StringArray) -> Array:
        """As `positions_in`, but an id that has lost or gained leading zeros or capitals is still found."""
        position = np.array(pc.index_in(self.values, ids).fill_null(BLANK))
        missing = np.flatnonzero(position == BLANK)
        # An id that this column spells exactly is somebody else than one that only looks like it.
        unclaimed = np.setdiff1d(np.arange(len(ids)), position) if len(missing) else missing
        if len(unclaimed):
            candidates = Column.of(loose_ids(ids.take(unclaimed)))
            found = Column.of(loose_ids(self.values.take(missing))).positions_in(candidates.values)
            missing, found = missing[found != BLANK], found[found != BLANK]
            ambiguous = missing[np.bincount(candidates.rows)[found] > 1]
            self.check(np.isin(self.rows, ambiguous), "could be either of two ids. Spell the ids alike in each file.")
            owner = np.empty(len(candidates.values), np.int64)
            owner[candidates.rows] = unclaimed
            position[missing] = owner[found]
        return self.spread(position, BLANK)

    def refuse(self, bad: Array, problem: str) -> NoReturn:
        value = self[np.flatnonzero(bad)[:1]].text()[0].as_py()
        shown = "a blank" if value is None else repr(value[:60])
        raise MlrlError(f"{self.origin}: {shown} {problem} ({np.count_nonzero(bad):,} of {len(self):,} rows)")

    def check(self, bad: Array, problem: str) -> None:
        if bad.any():
            self.refuse(bad, problem)

    def ids(self, *, optional: bool = False) -> Column:
        """Identifiers, less the '.0' that they gain when a column with gaps is saved as numbers."""
        if not optional:
            self.check(~self.filled, "is no id. Fill or remove such rows, and any totals or notes under the table.")
        if not pc.any(pc.match_substring_regex(self.values, r"[.,+]")).as_py():
            return self
        self.check(self.matches(r"^-?\d([.,]\d+)?e\+\d+$"), "is an id that was rounded. Export the ids as text.")
        return Column.of(pc.replace_substring_regex(self.values, r"^(-?\d+)\.0+$", r"\1"), self.rows, self.origin)

    def flags(self) -> Array:
        """True where a cell says yes. A cell that is filled must say yes or no."""
        yes = self.matches(YES)
        self.check(self.filled & ~yes & ~self.matches(NO), "is neither yes nor no. Use 1/0, yes/no or true/false.")
        return yes

    def numbers(self, decimal_comma: bool | None = None) -> Array:
        """NaN where a cell is no number. Without `decimal_comma`, 1,025 is read as the other cells suggest."""
        text = pc.utf8_normalize(self.values, "NFKC")
        if decimal_comma is None and self.matches(",").any():
            marks = DecimalMarks.of([self])
            decimal_comma = marks.decimal_comma
            doubtful = self.matches(before_three_digits("[,.]" if marks.commas > marks.points else ","))
            self.check(doubtful & (decimal_comma is None), THOUSANDS_OR_DECIMAL)
        if decimal_comma is not None:
            text = pc.replace_substring_regex(text, before_three_digits(r"\." if decimal_comma else ","), r"\1\2")
            text = pc.replace_substring_regex(text, before_three_digits(","), r"\1.\2")
        if self.matches(r"\d\D\d{3}\D\d|\d[^\d.]\d{3}$").any():
            text = pa.array([_without_thousands(value) for value in text.to_pylist()], pa.string())
        text = pc.replace_substring(text, ",", ".")
        numeric = pc.match_substring_regex(text, r"^[-+]?(\d{1,30}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$")
        return self.spread(pc.if_else(numeric, text, None).cast(pa.float64()), np.nan)


class DecimalMarks(NamedTuple):
    """How many cells plainly have a decimal comma, how many a point, and how many have a comma that could be either."""

    commas: int
    points: int
    doubtful: int

    @classmethod
    def of(cls, columns: Sequence[Column]) -> Self:
        """A number may stand between a bound and a remark, as in <0,2 H."""

        def cells(number: str) -> int:
            return sum(int(column.matches(rf"^[^\w,.]*({number})($|[^\d,.])").sum()) for column in columns)

        def decimals(mark: str, other: str) -> int:
            not_thousands = rf"\d*{mark}(\d\d?|\d{{4,}})|(0|\d{{4,}}){mark}\d+"
            return cells(rf"{not_thousands}|\d{{1,3}}({other}\d{{3}})+({mark}\d+|{other}\d{{3}})")

        return cls(decimals(",", r"\."), decimals(r"\.", ","), cells(r"[1-9]\d{0,2},\d{3}"))

    @property
    def decimal_comma(self) -> bool | None:
        """None unless one mark is ten times as common as the other, and more than a stray cell."""
        usual, other = max(self.commas, self.points), min(self.commas, self.points)
        return self.commas > self.points if usual >= max(10 * other, min(self.doubtful, 5), 1) else None


def before_three_digits(mark: str) -> str:
    return rf"^([-+]?[1-9]\d{{0,2}}){mark}(\d{{3}})$"


def loose_ids(ids: pa.StringArray) -> pa.StringArray:
    """Ids in a spelling that survives being saved again: lower case, and numbers without leading zeros."""
    return pc.replace_substring_regex(pc.utf8_lower(ids), r"^0+(\d+)$", r"\1")


def _composed(text: pa.StringArray) -> pa.StringArray:
    """Unicode's NFC. Not every supported Arrow composes, so Python does it for the few cells that are not ASCII."""
    accented = pc.invert(pc.string_is_ascii(text)).fill_null(False)
    if not pc.any(accented).as_py():
        return text
    composed = [unicodedata.normalize("NFC", value) for value in text.filter(accented).to_pylist()]
    return pc.replace_with_mask(text, accented, pa.array(composed, pa.string()))


def _without_thousands(text: str) -> str:
    grouped = re.fullmatch(r"-?[1-9]\d{0,2}([,.' ])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", text)
    plain_decimal = re.fullmatch(r"-?\d+\.\d{3}", text)
    return text.replace(grouped[1], "") if grouped and not plain_decimal else text


def _spread(per_value: Array, rows: Array, blank: Any) -> Array:
    # BLANK is -1, so it picks the appended element.
    extended = with_spare(per_value, blank) if len(per_value) else np.array([blank])
    return extended[rows]


def id_order(ids: pa.StringArray) -> Array:
    """Sort ids by length, then text, which is numeric order for numbers."""
    by_text = pc.sort_indices(ids).to_numpy().astype(np.int64)
    return by_text[np.argsort(pc.binary_length(ids).to_numpy()[by_text], kind="stable")]
