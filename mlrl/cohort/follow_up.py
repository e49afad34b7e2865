"""Until when the data could have shown an outcome. Past that day, silence is not a "no"."""

from typing import Literal, NamedTuple

import numpy as np

from mlrl.arrays import Array, mask_of
from mlrl.cohort.samples import Anchors
from mlrl.errors import MlrlError
from mlrl.sources.records import Metadata, Records
from mlrl.sources.times import DAY, NO_TIME, day_of, far_future

Followed = Literal["admission", "death", "death_in_hospital"]
FEWEST_DATES, USUAL_DAYS = 20, 14
TOO_MANY_MISSING = 20  # expected events whose absence cannot be chance
RECENT_DAYS, LONG_SILENCE_DAYS = 90, 180
FEWEST_DEATHS, FEW_OUTSIDE = 5, 0.1
MOST_LOST = 0.05
SPANS_ONLY = "forecasts whose window outlasts an observation period that only spans events (data.observation_periods)"


class FollowUpError(MlrlError):
    """The data does not follow its patients well enough for this outcome."""


class DeathsNotRecordedError(FollowUpError):
    """Deaths are missing in a way that no end of the data makes up for."""


class End(NamedTuple):
    day: np.datetime64
    basis: str


def end_of_data(records: Records, outcome: Followed | None, tally: Metadata) -> np.datetime64:
    """The last day on which `outcome` would have been recorded, or NaT for data with no calendar. `tally` keeps it.

    data.end is taken as stated, with a note if the records speak against it.
    """
    metadata = records.metadata
    stated = End(np.datetime64(metadata.end), "as data.end states") if metadata.end else None
    try:
        if outcome == "death":
            _check_deaths_outside_hospital(records, tally)
        found = _found_in(records, outcome)
    except DeathsNotRecordedError as problem:
        if not stated:
            remedy = "To go on all the same, state the last day of follow-up with data.end."
            raise DeathsNotRecordedError(f"{problem} {remedy}") from None
        tally.notes.append(str(problem))
        found = stated
    if stated and stated.day > found.day + 31 * DAY:
        tally.notes.append(f"data.end is later than {found.day}, {found.basis}. An outcome missing since counts as no.")
    end = stated or found
    tally.end, tally.end_basis = end.day.astype("M8[D]").item(), end.basis
    return end.day


def last_day(records: Records) -> np.datetime64:
    """The end of the data, whatever the outcome."""
    return end_of_data(records, None, Metadata())


def stated_end(records: Records, tally: Metadata) -> np.datetime64:
    """For tasks whose labels do not depend on follow-up, so that only data.end cuts them short."""
    end = end_of_data(records, None, tally)
    return end if records.metadata.end else NO_TIME


def lost_to_follow_up(records: Records, anchors: Anchors, closes: Array, among: Array, tally: Metadata) -> Array:
    """A mask of the windows that outlast their patient's period of observation, unless a death ended that.

    Keeping the dead while dropping the lost raises the rate of death, so many lost among the mask `among` are refused.
    """
    lost = among & (day_of(closes) > lost_after(records, anchors))
    if not records.periods.limit_follow_up:
        tally.note(SPANS_ONLY, lost)
        return np.zeros_like(lost)
    if records.patients.dead.any() and lost.sum() > MOST_LOST * among.sum():
        raise FollowUpError(
            f"{lost.sum():,} of {among.sum():,} forecasts outlast their patient's observed_until. Leaving them out "
            "while those who died stay in would bias the risks. Set data.end to a day until which nearly all were "
            "followed, or shorten task.days, or keep them with task.horizons. OMOP periods that are no enrolments need "
            "data.observation_periods=span."
        )
    return lost


def lost_after(records: Records, anchors: Anchors) -> Array:
    """The last day of each anchor's period of observation. NaT if it has none, or if a death ended it."""
    until = day_of(records.periods.around(anchors.patient, anchors.time)[1])
    return np.where(day_of(records.patients.death)[anchors.patient] <= until, day_of(np.array(NO_TIME)), until)


def _found_in(records: Records, outcome: Followed | None) -> End:
    metadata, visits, death = records.metadata, records.visits, records.patients.death
    if not metadata.dated or metadata.shifted_dates:
        return End(NO_TIME, "as its dates are shifted" if metadata.dated else "as it has no dates")
    dates = np.concatenate([visits.admitted, visits.discharged])
    end = End(last_usual_day(dates), "the last date in the records, strays aside")
    if outcome == "death":
        # Deaths may be followed for longer than visits, and be few beside them without being strays.
        by_the_end = dates[day_of(dates) <= end.day]
        with_deaths = np.concatenate([by_the_end, death])
        end = end._replace(day=last_usual_day(with_deaths, _most_strays(len(death[~np.isnat(death)]))))
    until = records.periods.last_ends(len(records.patients))
    observed = last_usual_day(until[until <= np.datetime64("today")])
    if observed > end.day:
        end = End(observed, "the last observed_until, strays aside")
    left = np.where(visits.inpatient, visits.discharged, NO_TIME)
    if outcome == "admission":
        return _while_admissions_go_on(visits.admitted[visits.inpatient], end)
    if outcome == "death":
        return _while_deaths_go_on(death[~_died_in_hospital(records)], left, end)
    if outcome == "death_in_hospital":
        return _while_deaths_go_on(left[visits.died], left, end)
    return end


def last_usual_day(times: Array, most_strays: int | None = None) -> np.datetime64:
    """The last day among `times` that is no stray, or NaT if there is none.

    Strays are the very few dates after a silence that is longer than the last 14 days with dates took.
    """
    days = day_of(times[~np.isnat(times)])
    past = days <= far_future()
    days, counts = np.unique(days[past] if 2 * past.sum() >= len(days) else days, return_counts=True)
    total = int(counts.sum())
    if total <= FEWEST_DATES:
        return days[-1] if total else NO_TIME
    few_follow = (total - np.cumsum(counts))[:-1] <= min(most_strays or _most_strays(total), total // 10)
    usual_span = days - days[np.maximum(np.arange(len(days)) - USUAL_DAYS, 0)]
    long_silence = np.diff(days) > np.maximum(usual_span[:-1], USUAL_DAYS * DAY)
    before_strays = np.flatnonzero(long_silence & few_follow)
    return days[before_strays[0] if len(before_strays) else -1]


def _most_strays(dates: int) -> int:
    return max(5, dates // 100)


def _while_admissions_go_on(admitted: Array, end: End) -> End:
    """An extract of the stays that began by some day has discharges, but no admissions, after it."""
    days = day_of(admitted)
    last = last_usual_day(days[days <= end.day])
    recent = days[(days <= last) & (days > last - RECENT_DAYS * DAY)]
    missing = len(recent) / RECENT_DAYS * ((end.day - last) / DAY)
    # Where dates are rounded, as to the middle of their month, a silence as long as the others means nothing.
    usual_silence = (np.diff(np.unique(recent)) / DAY).max(initial=0) * DAY
    has_stopped = missing >= TOO_MANY_MISSING and end.day - last > usual_silence
    return End(last, "when admissions stop") if has_stopped else end


def _died_in_hospital(records: Records) -> Array:
    return mask_of(records.visits.patient[records.visits.died], len(records.patients))


def _check_deaths_outside_hospital(records: Records, tally: Metadata) -> None:
    """Where deaths are followed, many are outside hospital. With few deaths in all, their lack may be chance."""
    inside, deaths = _died_in_hospital(records).sum(), records.patients.dead.sum()
    if inside < FEWEST_DEATHS or deaths - inside >= FEW_OUTSIDE * deaths:
        return
    problem = (
        f"{inside:,} of the {deaths:,} deaths in this data are in hospital, so those after a discharge seem not to be "
        "recorded. task=next_visit_mortality needs no others."
    )
    if inside >= TOO_MANY_MISSING and not records.metadata.follow_up_days:  # which states that they were followed
        raise DeathsNotRecordedError(problem)
    tally.notes.append(problem)


def _while_deaths_go_on(deaths: Array, discharged: Array, end: End) -> End:
    """The end, brought forward to where deaths stop being recorded. A long silence before the end is refused.

    A silence is a time with no death at all, in which the discharges should have brought many. A rate that only falls
    is none, as it does fall after an epidemic.
    """
    deaths, left = (np.sort(day_of(times)[day_of(times) <= end.day]) for times in (deaths, discharged))
    if not len(left):
        return end
    before, between, after = left[0] - DAY, deaths[deaths >= left[0]], end.day + DAY
    bounds = np.concatenate([[before], between, [after]])
    first, last = bounds[:-1] + DAY, bounds[1:] - DAY  # of each time between two deaths
    discharges = _count_between(left, first, last)
    expected = discharges * np.count_nonzero(deaths <= left[-1]) / len(left)
    silent = expected >= TOO_MANY_MISSING
    only_strays_follow = np.arange(len(first))[::-1] <= _most_strays(len(deaths))
    for gap in np.flatnonzero(silent & ~only_strays_follow & (last - first >= LONG_SILENCE_DAYS * DAY)):
        # Deaths that come years after a stay are few at first. Then the next 20 take longer than the silence did.
        twenty_on = last[min(gap + TOO_MANY_MISSING, len(last) - 1)]
        if discharges[gap] >= _count_between(left, last[gap], twenty_on):
            raise DeathsNotRecordedError(
                f"No death is recorded from {first[gap]} to {last[gap]}, where about {expected[gap]:,.0f} are to be "
                "expected. Either they are missing, or the data holds only patients who lived to a later day."
            )
    final = np.flatnonzero(silent & only_strays_follow)
    return End(first[final[0]] - DAY, "when deaths stop being recorded") if len(final) else end


def _count_between(sorted_days: Array, first: Array, last: Array) -> Array:
    return np.searchsorted(sorted_days, last, "right") - np.searchsorted(sorted_days, first, "left")
