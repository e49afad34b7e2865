"""Turning a source's columns into tokens, such as `drug:heparin`."""

import re

import numpy as np

from mlrl.arrays import Array
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import DAY, SECOND, day_of
from mlrl.sources.records import Codes, Facts, Visits

PLANNED_ADMISSIONS = r"ELECTIVE|SURGICAL SAME DAY ADMISSION"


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
    text = np.isnan(numbers) & values.filled
    if not np.isnan(numbers).all():
        facts.note(f"cells among the numbers of {field} that are read as text", text)
    return [number_codes(field, visit, numbers), text_codes(field, visit[text], values[text])]


def known_by_discharge(feature: str, visit: Array, time: Array, visits: Visits, facts: Facts) -> Array:
    """Which events are known at their visit's discharge. A discharge with no clock time ends with its day."""
    end = np.where(
        visits.discharged == day_of(visits.discharged),
        visits.discharged + DAY - SECOND,
        visits.discharged,
    )
    late = (visit != BLANK) & (time > end[visit])
    facts.exclude(f"{feature} rows dated after their visit's discharge", late)
    return ~late
