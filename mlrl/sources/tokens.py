"""Turning a source's columns into tokens, such as `drug:heparin`."""

import re
from collections.abc import Callable

import numpy as np

from mlrl.arrays import Array
from mlrl.sources.column import Column
from mlrl.sources.records import Codes, Facts, TimedCodes

UNREADABLE_CODE = "<unreadable>"  # stands for a cell that is no code, until its visit has counted it
MANY_WHOLE_NUMBERS = 200
DIVIDED_BY_ZERO = ("inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity")  # as pandas, R and databases write it


def plain_codes(visit: Array, token: Column) -> Codes:
    return Codes(visit, token, np.full(len(visit), np.nan, np.float32))


def token_of(field: str, value: str) -> str:
    return f"{field}:{' '.join(value.lower().split())}"


def text_codes(field: str, visit: Array, values: Column) -> Codes:
    return plain_codes(visit, values.map(lambda value: token_of(field, value)))


def number_codes(field: str, visit: Array, numbers: Array) -> Codes:
    known = ~np.isnan(numbers)
    return Codes(visit[known], Column.constant(field, int(known.sum())), numbers[known].astype(np.float32))


def mixed_codes(heading: str, visit: Array, values: Column, facts: Facts) -> list[Codes]:
    """A column of the user's. Each cell is a number or text by itself, so one patient reads as in a whole file."""
    field, numbers = re.sub(r"\W+", "_", heading.strip().lower()), values.numbers()
    facts.fields.add(field)
    text = np.isnan(numbers) & values.filled & ~values.among(DIVIDED_BY_ZERO)
    if not np.isnan(numbers).all():
        facts.note(f"cells among the numbers of {field} that are read as text", text)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) >= MANY_WHOLE_NUMBERS and (distinct % 1 == 0).all():
        facts.notes.append(
            f"{heading} holds {len(distinct):,} different whole numbers, and is cut into bins like a quantity. If they "
            "are codes, list it under data.columns.procedures, or put a letter before each."
        )
    return [number_codes(field, visit, numbers), text_codes(field, visit[text], values[text])]


def timed_codes(to_codes: Callable[[Array, Column], Codes], visit: Array, code: Column, time: Array) -> TimedCodes:
    """The codes that `to_codes` makes of some events, each with its event's visit and time."""
    codes = to_codes(np.arange(len(code), dtype=np.int32), code)  # an event may give no code, or several
    event = codes.visit
    return TimedCodes(visit[event], codes.token, codes.number, time[event])
