"""The date spellings that are read. Whatever could mean two different days is refused."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlrl.arrays import Array
from mlrl.sources.column import Column

NO_TIME = np.datetime64("NaT", "s")
NEVER = np.datetime64("2999-01-01")  # 9999-12-31 and its like stand for "not yet"
DAY, SECOND = np.timedelta64(1, "D"), np.timedelta64(1, "s")
PLAIN = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%a %d %b %Y", "%A %B %d %Y"]
DAY_FIRST, MONTH_FIRST = ["%d %m %Y"], ["%m %d %Y"]
CLOCKS = ["", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p"]
# Each spelling is first brought to words separated by single spaces.
REWRITES = [
    (r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1 \2 \3"),
    (r"(?i)^(\d\d)([a-z]{3})(\d{4}):?", r"\1 \2 \3 "),
    (r"(:\d\d)(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?$", r"\1"),
    (r"(\d)(T|st|nd|rd|th)(\d|\b)", r"\1 \3"),
    (r"(?i)(\d)([ap]m)$", r"\1 \2"),
    (r"[-/.,\s]+", " "),
    (r" $|^(?i:none)$", ""),
]
UNREADABLE = (
    "is not a date that can be read safely. Write dates like 2024-01-31 or 2024-01-31 14:05; "
    "two-digit years and spreadsheet serial numbers could mean several days."
)


def parse_dates(columns: Sequence[Column], day_first: bool | None) -> list[Array]:
    """Parse the date columns of one file together, since they share one order of day and month."""
    return [np.where(times >= NEVER, NO_TIME, times) for times in _parse_columns(columns, day_first)]


def _parse_columns(columns: Sequence[Column], day_first: bool | None) -> list[Array]:
    try:
        return [column.spread(_iso(column.values), NO_TIME) for column in columns]
    except pa.ArrowInvalid:
        pass
    joined = Column.concatenate(columns)
    words = joined.values
    for pattern, replacement in REWRITES:
        words = pc.replace_substring_regex(words, pattern, replacement)
    text = words.to_numpy(zero_copy_only=False)
    numeric = np.asarray(pc.match_substring_regex(words, r"^\d\d? \d\d? \d{4}\b"))
    plain = _parse(text, ~numeric & (text != ""), PLAIN)
    by_day, by_month = _parse(text, numeric, DAY_FIRST), _parse(text, numeric, MONTH_FIRST)
    bounds = np.cumsum([len(column) for column in columns])[:-1]

    def check(bad_values: Array, problem: str) -> None:
        for column, bad in zip(columns, np.split(joined.spread(bad_values, False).astype(bool), bounds), strict=True):
            column.check(bad, problem)

    check(np.isnat(plain) & np.isnat(by_day) & np.isnat(by_month) & (text != ""), UNREADABLE)
    if day_first is None:
        day_first = not np.isnat(by_day[numeric]).any()
        if day_first and not np.isnat(by_month[numeric]).any():
            check(
                numeric & (by_day != by_month),
                "could have the day or the month first. Set data.day_first=true or false.",
            )
    ordered = by_day if day_first else by_month
    check(numeric & np.isnat(ordered), "has day and month in another order than data.day_first or the other dates.")
    return np.split(joined.spread(np.where(numeric, ordered, plain), NO_TIME), bounds)


def _iso(values: pa.StringArray) -> Array:
    return values.cast(pa.timestamp("us")).to_numpy().astype("M8[s]")


def _parse(text: Array, wanted: Array, days: list[str]) -> Array:
    parsed = np.full(len(text), NO_TIME)
    left = np.flatnonzero(wanted)
    for spelling in (day + clock for day in days for clock in CLOCKS):
        if len(left):
            parsed[left] = pd.to_datetime(text[left], format=spelling, errors="coerce").to_numpy("M8[s]")
            left = left[np.isnat(parsed[left])]
    return parsed


def day_of(times: Array) -> Array:
    return times.astype("M8[D]")


def start_of_year(years: Array) -> Array:
    known = ~np.isnan(years)
    return np.where(known, (np.where(known, years, 0).astype(np.int64) - 1970).astype("M8[Y]").astype("M8[s]"), NO_TIME)


def whole_years(birth: Array, at: Array) -> Array:
    """Age in completed years, NaN where either date is unknown."""
    birth_month, month = birth.astype("M8[M]"), at.astype("M8[M]")
    months = (month - birth_month) / np.timedelta64(1, "M") - (day_of(at) - month < day_of(birth) - birth_month)
    return np.floor(months / 12)
