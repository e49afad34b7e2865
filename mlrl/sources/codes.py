"""Turning a source's columns into codes, such as `drug:heparin`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mlrl.arrays import Array
from mlrl.sources.column import Column
from mlrl.sources.records import Metadata, Rows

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


def mixed_codes(heading: str, visit: Array, values: Column, metadata: Metadata) -> list[Codes]:
    """A column of the user's. Each cell is a number or text by itself, so one patient reads as in a whole file."""
    field, numbers = field_of(heading), values.numbers()
    metadata.fields.add(field)
    text = np.isnan(numbers) & values.filled & ~values.among(DIVIDED_BY_ZERO)
    if not np.isnan(numbers).all():
        metadata.note(f"cells among the numbers of {field} that are read as text", text)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) >= MANY_WHOLE_NUMBERS and (distinct % 1 == 0).all():
        metadata.notes.append(
            f"{heading} holds {len(distinct):,} different whole numbers, and is cut into bins like a quantity. If they "
            "are codes, list it under data.columns.procedures, or put a letter before each."
        )
    return [number_codes(field, visit, numbers), text_codes(field, visit[text], values[text])]


def timed_codes(to_codes: Callable[[Array, Column], Codes], visit: Array, code: Column, time: Array) -> Codes:
    """The codes that `to_codes` makes of some events, each with its event's visit and time."""
    codes = to_codes(np.arange(len(code), dtype=np.int32), code)  # an event may give no code, or several
    event = codes.visit
    return replace(codes, visit=visit[event], time=time[event])
