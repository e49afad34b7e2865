"""Turning a source's columns into codes, such as `drug:heparin`."""

import re
from dataclasses import dataclass, replace

import numpy as np

from mlrl.arrays import Array
from mlrl.sources.column import Column
from mlrl.sources.records import Metadata
from mlrl.sources.rows import Rows

UNREADABLE_CODE = "<unreadable>"  # stands for a cell that is no code, until its visit has counted it
MANY_WHOLE_NUMBERS = 200
DIVIDED_BY_ZERO = ("inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity")  # as pandas, R and databases write it


@dataclass(frozen=True)
class Codes(Rows):
    """Some events of one feature, as a source hands them over."""

    visit: Array  # a row of the source's visits, or BLANK
    code: Column  # for a number, the name of its field
    value: Array  # NaN for a plain code
    time: Array | None = None  # as the source dates them
    unit: Column | None = None
    patient: Array | None = None  # a row of the source's patients for an event that names no visit, else BLANK
    taken: Array | None = None  # for a result that was known later than its sample was taken
    from_start: bool = False  # whether they are known as soon as their visit begins
    principal: Array | bool = False  # as in Events

    def with_principal(self, is_principal: Array) -> Codes:
        """For diagnoses whose `visit` is still their row in a table of events. `is_principal` is a mask of its rows."""
        return replace(self, principal=is_principal[self.visit])

    def owned_by(self, owner: Owner, time: Array | None = None) -> Codes:
        """For codes whose `visit` is still their row in a table of events: with that row's owner and time."""
        rows = self.visit
        patient = None if owner.patient is None else owner.patient[rows]
        return replace(self, visit=owner.visit[rows], patient=patient, time=None if time is None else time[rows])


@dataclass(frozen=True)
class Owner(Rows):
    """Whose each row of a table of events is, as in Codes."""

    visit: Array
    patient: Array | None = None


def plain_codes(visit: Array, code: Column) -> Codes:
    return Codes(visit, code, np.full(len(visit), np.nan, np.float32))


def code_of(field: str, value: str) -> str:
    return f"{field}:{' '.join(value.lower().split())}"


def field_of(heading: str) -> str:
    return re.sub(r"\W+", "_", heading.strip().lower())


def field_in_unit(field: str, unit: str | None) -> str:
    return f"{field}_{field_of(unit)}" if unit else field


def text_codes(field: str, visit: Array, values: Column) -> Codes:
    return plain_codes(visit, values.map(lambda value: code_of(field, value)))


def number_codes(field: str, visit: Array, numbers: Array) -> Codes:
    known = ~np.isnan(numbers)
    return Codes(visit[known], Column.constant(field, int(known.sum())), numbers[known].astype(np.float32))


def field_codes(heading: str, visit: Array, values: Column, is_category: bool, metadata: Metadata) -> list[Codes]:
    """A column of the user's. Each cell is a number or text by itself, so one patient reads as in a whole file."""
    field = field_of(heading)
    metadata.fields.add(field)
    if is_category:
        return [text_codes(field, visit, values.as_categories())]
    numbers = values.numbers()
    text = np.isnan(numbers) & values.filled & ~values.among(DIVIDED_BY_ZERO)
    if not np.isnan(numbers).all():
        metadata.note(f"cells among the numbers of {field} that are read as text", text)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) >= MANY_WHOLE_NUMBERS and (distinct % 1 == 0).all():
        metadata.notes.append(
            f"{heading} holds {len(distinct):,} different whole numbers, and is cut into bins like a quantity. If they "
            "are codes, list it under `categories`: in a layout, or as data.columns.categories."
        )
    return [number_codes(field, visit, numbers), text_codes(field, visit[text], values[text])]


def rows_of(column: Column) -> Array:
    """To stand in for `visit` until `Codes.owned_by`. An event may give no code, or several."""
    return np.arange(len(column), dtype=np.int32)
