"""Until when the data could have shown an outcome. Past that day, silence is not a "no"."""

from typing import Literal, NamedTuple

import numpy as np

from mlrl.arrays import Array, latest_by
from mlrl.errors import MlrlError
from mlrl.sources.records import Facts, Records
from mlrl.sources.times import DAY, NO_TIME, day_of, far_future

Outcome = Literal["admission", "death", "death_in_hospital"]
FEWEST_DATES, MOST_STRAYS, STRAY_SHARE, USUAL_DAYS = 50, 5, 0.01, 14
TOO_MANY_MISSING = 20  # expected events whose absence cannot be chance
RECENT_DAYS = 90
SILENT_RATE, SURE_LOG_ODDS = 0.1, 12  # a silence has about this share of the usual rate, with this much evidence


class DeathsNotRecordedError(MlrlError):
    """Deaths are missing in a way that no end of the data makes up for."""


class End(NamedTuple):
    day: np.datetime64
    basis: str


def end_of_data(records: Records, outcome: Outcome | None, tally: Facts) -> np.datetime64:
    """The last day on which `outcome` would have been recorded, or NaT for data with no calendar. `tally` keeps it.

    data.end is taken as stated, with a note if the records speak against it.
    """
    facts = records.facts
    stated = End(np.datetime64(facts.end), "as data.end states") if facts.end else None
    try:
        found = _found_in(records, outcome)
    except DeathsNotRecordedError as problem:
        if not stated:
            remedy = "If none are missing, state the last day of follow-up with data.end."
            raise DeathsNotRecordedError(f"{problem} {remedy}") from None
        tally.notes.append(str(problem))
        found = stated
    if stated and stated.day > found.day + 31 * DAY:
        tally.notes.append(f"data.end is later than {found.day}, {found.basis}. An outcome missing since counts as no.")
    end = stated or found
    tally.end, tally.end_basis = end.day.astype("M8[D]").item(), end.basis
    return end.day


def _found_in(records: Records, outcome: Outcome | None) -> End:
    facts, visits = records.facts, records.visits
    if outcome == "death" and not facts.follow_up_days:
        _check_deaths_outside_hospital(records)
    if not facts.dated or facts.shifted_dates:
        return End(NO_TIME, "as its dates are shifted" if facts.dated else "as it has no dates")
    dates = [visits.admitted, visits.discharged, *([records.patients.death] if outcome == "death" else [])]
    end = End(last_usual_day(np.concatenate(dates)), "the last date in the records, strays aside")
    if outcome == "admission":
        return _while_admissions_go_on(visits.admitted[visits.inpatient], end)
    if outcome == "death":
        return _while_deaths_go_on(_deaths_soon_after_leaving(records), visits.discharged, RECENT_DAYS, end)
    if outcome == "death_in_hospital":
        ended = np.where(visits.inpatient, visits.discharged, NO_TIME)
        return _while_deaths_go_on(ended[visits.died], ended, 0, end)
    return end


def last_usual_day(times: Array) -> np.datetime64:
    """The last day among `times` that is no stray, or NaT if there is none.

    Strays are the very few dates after a silence that is longer than the last 14 days with dates took.
    """
    days = day_of(times[~np.isnat(times)])
    past = days <= far_future()
    days, counts = np.unique(days[past] if 2 * past.sum() >= len(days) else days, return_counts=True)
    if counts.sum() <= FEWEST_DATES:
        return days[-1] if len(days) else NO_TIME
    later_dates = (counts.sum() - np.cumsum(counts))[:-1]
    usual_span = days - days[np.maximum(np.arange(len(days)) - USUAL_DAYS, 0)]
    long_silence = np.diff(days) > np.maximum(usual_span[:-1], USUAL_DAYS * DAY)
    before_strays = np.flatnonzero(long_silence & (later_dates <= max(MOST_STRAYS, STRAY_SHARE * counts.sum())))
    return days[before_strays[0] if len(before_strays) else -1]


def _while_admissions_go_on(admitted: Array, end: End) -> End:
    """An extract of the stays that began by some day has discharges, but no admissions, after it."""
    days = day_of(admitted)
    last = last_usual_day(days[days <= end.day])
    daily = np.count_nonzero((days <= last) & (days > last - RECENT_DAYS * DAY)) / RECENT_DAYS
    missing = daily * ((end.day - last) / DAY)
    return End(last, "when admissions stop") if missing >= TOO_MANY_MISSING else end


def _died_in_hospital(records: Records) -> Array:
    return np.bincount(records.visits.patient[records.visits.died], minlength=len(records.patients)) > 0


def _check_deaths_outside_hospital(records: Records) -> None:
    in_hospital = _died_in_hospital(records)
    if in_hospital.sum() >= TOO_MANY_MISSING and not (records.patients.dead & ~in_hospital).any():
        raise DeathsNotRecordedError(
            f"All {in_hospital.sum():,} deaths in this data are in hospital, so those after a discharge seem not to be "
            "recorded. task=next_visit_mortality needs no others."
        )


def _deaths_soon_after_leaving(records: Records) -> Array:
    visits, death = records.visits, records.patients.death
    last_seen = latest_by(visits.patient, visits.discharged, len(death))
    return death[~_died_in_hospital(records) & (day_of(death) <= day_of(last_seen) + RECENT_DAYS * DAY)]


def _while_deaths_go_on(deaths: Array, discharged: Array, days_at_risk: int, end: End) -> End:
    """The end, brought forward to where deaths stop being recorded. A long silence before the end is refused.

    Each discharge is expected to bring deaths at one rate, on its own day and for `days_at_risk` more.
    """
    left, deaths = day_of(discharged), day_of(deaths)
    left = left[left <= end.day]
    if not len(left):
        return end
    first = left.min()
    length = int((end.day - first) / DAY) + 1
    observed = np.bincount((deaths[(first <= deaths) & (deaths <= end.day)] - first).astype(int), minlength=length)
    leaving = np.bincount((left - first).astype(int), minlength=length)
    at_risk = np.convolve(leaving, np.ones(days_at_risk + 1))[:length]
    expected = at_risk * observed.sum() / at_risk.sum()
    start, stop = _most_silent(observed, expected)
    if start == stop:
        return end
    if expected[stop:].sum() < TOO_MANY_MISSING:
        earlier = End(first + (start - 1) * DAY, "when deaths stop being recorded")
        return _while_deaths_go_on(deaths, left, days_at_risk, earlier)
    if stop - start < RECENT_DAYS:  # such as between dates that are rounded to the month
        return end
    raise DeathsNotRecordedError(
        f"Deaths seem not to be recorded from {first + start * DAY} to {first + (stop - 1) * DAY}, which has hardly "
        f"any of the {expected[start:stop].sum():,.0f} to be expected. Add them, or cut that time out of the data."
    )


def _most_silent(observed: Array, expected: Array) -> tuple[int, int]:
    """The range of days that a silence explains best, by Poisson likelihood. Empty, unless the evidence is strong."""
    evidence = np.append(0, np.cumsum((1 - SILENT_RATE) * expected + np.log(SILENT_RATE) * observed))
    gain = evidence - np.minimum.accumulate(evidence)
    stop = int(gain.argmax())
    return (int(evidence[: stop + 1].argmin()), stop) if gain[stop] >= SURE_LOG_ODDS else (0, 0)
