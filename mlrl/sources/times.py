"""Comparing times. A date with no clock time is held as midnight and stands for its whole day, cell by cell."""

import numpy as np

from mlrl.arrays import Array

NO_TIME = np.datetime64("NaT", "s")
DAY, SECOND = np.timedelta64(1, "D"), np.timedelta64(1, "s")


def day_of(times: Array) -> Array:
    return times.astype("M8[D]")


def is_date_only(times: Array) -> Array:
    return times == day_of(times)


def end_of_day(times: Array) -> Array:
    return day_of(times) + (DAY - SECOND)


def known_at(ends: Array) -> Array:
    """When something that ended at these times is known: at its clock time, or else at 23:59:59."""
    return np.where(is_date_only(ends), end_of_day(ends), ends)


def days_between(start: Array, end: Array) -> Array:
    """Exact between two clock times, and otherwise a difference of calendar days. NaN where either is unknown."""
    start_day, end_day = day_of(start), day_of(end)
    by_calendar = (start == start_day) | (end == end_day)
    return np.where(by_calendar, (end_day - start_day) / DAY, (end - start) / DAY)


def is_by(times: Array, deadline: Array) -> Array:
    """Whether each of these times, as `known_at` gives them, is no later. One that stands for a day goes by the day."""
    return (times <= deadline) | (times == end_of_day(deadline))


def far_future() -> np.datetime64:
    """No real event lies beyond this. The spare year allows for dates that were shifted a little."""
    return np.datetime64("today") + 366 * DAY


def start_of_year(years: Array) -> Array:
    known = ~np.isnan(years)
    since_1970 = np.where(known, years, 0).astype(np.int64) - 1970
    return np.where(known, since_1970.astype("M8[Y]").astype("M8[s]"), NO_TIME)


def whole_years(birth: Array, at: Array) -> Array:
    """Age in completed years, NaN where either date is unknown."""
    birth_month, month = birth.astype("M8[M]"), at.astype("M8[M]")
    months = (month - birth_month) / np.timedelta64(1, "M") - (day_of(at) - month < day_of(birth) - birth_month)
    return np.floor(months / 12)
