"""Weighing a patient's dates, flags and death against each other, from that patient's own rows alone.

A few contradictions are counted, and kept from giving a label. Many have a common cause, and are refused.
"""

from dataclasses import replace

import numpy as np

from mlrl.arrays import Array, earliest_by, latest_by, mask_of
from mlrl.errors import MlrlError
from mlrl.sources.dates import EPOCHS
from mlrl.sources.records import Metadata, Patients, Visits
from mlrl.sources.times import DAY, NO_TIME, day_of, days_between, far_future, is_date_only, known_at

FEW_ROWS, FEW_SHARE = 10, 0.1
FIRST_RECORDS = np.datetime64("1900-01-01")
LONGEST_STAY_DAYS = 3653
ROUNDED_SHARE, FEWEST_MONTHS = 0.9, 6


def reconcile(patients: Patients, visits: Visits, metadata: Metadata) -> tuple[Patients, Visits]:
    """Patients and visits whose dates can be relied on, with each stay's `died` settled.

    Afterwards no visit ends before it begins, and only a visit with no date at all lacks an admission.
    """
    visits = _with_credible_dates(visits, metadata)
    patients = _with_credible_birth(patients, visits, metadata)
    patients, undated = _with_credible_death(patients, visits, metadata)
    metadata.has_death_dates = not np.isnat(patients.death).all()
    _check_fatal_marks(patients, visits, metadata)
    _check_rounded_deaths(patients, visits)
    visits = replace(visits, died=_is_fatal(patients, visits))
    patients = _with_deaths_in_hospital(patients, visits, metadata)
    _refuse_many(
        undated & np.isnat(patients.death),
        patients.dead,
        "deaths have no date, or one in the future",
        "If that date stands for 'alive', blank it. If the dates were shifted, set data.shifted_dates=true.",
    )
    return patients, visits


def _refuse_many(wrong: Array, among: Array, problem: str, remedy: str) -> None:
    count, total = np.count_nonzero(wrong), np.count_nonzero(among)
    if count > max(FEW_ROWS, FEW_SHARE * total):
        raise MlrlError(f"{count:,} of {total:,} {problem}. {remedy}")


def _impossibly_late(times: Array, beside: Array, metadata: Metadata) -> Array:
    """Far in the future, while the same patient's time `beside` it is in the past."""
    return (times > far_future()) & (beside <= np.datetime64("today")) & (not metadata.shifted_dates)


def _with_credible_dates(visits: Visits, metadata: Metadata) -> Visits:
    admitted, discharged = visits.admitted, visits.discharged
    no_start = np.isnat(admitted) | (admitted < FIRST_RECORDS) | _impossibly_late(admitted, discharged, metadata)
    length = days_between(admitted, discharged)
    no_end = ~no_start & ((length < 0) | _impossibly_late(discharged, admitted, metadata))
    no_start |= ~no_end & visits.inpatient & (length > LONGEST_STAY_DAYS)
    if metadata.dated:
        everyone = np.ones(len(visits), bool)
        _refuse_many(
            no_start,
            everyone,
            "visits have no usable admission date",
            "Is that the right column, and does one date stand for 'unknown'?",
        )
        _refuse_many(
            no_end,
            everyone,
            "visits end before they begin, or in the future",
            "Check whether admission and discharge, or day and month, are swapped, or a date stands for 'not yet'.",
        )
    misdated = (no_start | no_end) & ~np.isnat(discharged)
    metadata.note("visits with one date missing or impossible, which count as history only", misdated)
    admitted = np.where(no_start, discharged, admitted)
    discharged = np.where(no_end | (np.isnat(discharged) & ~visits.inpatient), admitted, discharged)
    return replace(visits, admitted=admitted, discharged=discharged, misdated=misdated)


def _with_credible_birth(patients: Patients, visits: Visits, metadata: Metadata) -> Patients:
    first_end = earliest_by(visits.patient, visits.discharged, len(patients))
    unborn = day_of(patients.birth) > day_of(first_end) + 366 * DAY  # a birth may be known only to the year
    _refuse_many(
        unborn,
        ~np.isnat(patients.birth),
        "birth dates lie after the patient's first visit",
        "Check whether two-digit years were put in the wrong century.",
    )
    metadata.exclude("birth dates after the patient's first visit", unborn)
    return replace(patients, birth=np.where(unborn, NO_TIME, patients.birth))


def _with_credible_death(patients: Patients, visits: Visits, metadata: Metadata) -> tuple[Patients, Array]:
    """Also gives a mask of the patients whose death has no usable date."""
    first = earliest_by(visits.patient, visits.admitted, len(patients))
    last = latest_by(visits.patient, visits.admitted, len(patients))
    placeholder = np.isin(patients.death, EPOCHS) & (patients.death < day_of(first))
    metadata.exclude("death dates that are a placeholder, such as 1970-01-01", placeholder)
    death = np.where(placeholder | _impossibly_late(patients.death, last, metadata), NO_TIME, patients.death)
    dead = patients.dead | (~np.isnat(patients.death) & ~placeholder)
    stays = visits.inpatient
    last_stay = latest_by(visits.patient[stays], visits.admitted[stays], len(patients))
    _refuse_many(
        day_of(last_stay) > day_of(death) + _slack(death),
        dead,
        "deaths come before a stay of the same patient",
        "Check whether the death date is the right column, or holds a placeholder for the living.",
    )
    return replace(patients, death=death, dead=dead), dead & np.isnat(death)


def _may_be_rounded(death: Array) -> Array:
    """On the first, the 15th or the last day of a month, where a death that is known only to the month is put."""
    day = day_of(death)
    days_into_month = day - day.astype("M8[M]")
    return (days_into_month == 0 * DAY) | (days_into_month == 14 * DAY) | (day + DAY == (day + DAY).astype("M8[M]"))


def _slack(death: Array) -> Array:
    """By how much a registered death may miss the stay in which it happened."""
    return np.where(_may_be_rounded(death), 31, 2) * DAY


def _check_rounded_deaths(patients: Patients, visits: Visits) -> None:
    """A death that is known only to the month cannot tell whether a stay in that month was fatal."""
    death = patients.death
    dated, month = ~np.isnat(death), death.astype("M8[M]")
    if len(np.unique(month[dated])) < FEWEST_MONTHS or _may_be_rounded(death[dated]).mean() < ROUNDED_SHARE:
        return
    unmarked = visits.inpatient & ~visits.died & ~visits.survived
    _refuse_many(
        unmarked & (visits.discharged.astype("M8[M]") == month[visits.patient]),
        dated,
        "deaths, which are dated only to the month, fall in the month of a stay whose outcome is not marked",
        "Add a flag or a destination that says which stays were fatal.",
    )


def _goes_on_in_another_stay(visits: Visits) -> Array:
    """The stays that end on the day on which the patient's next begins, as the episodes of one stay do."""
    order = np.lexsort((visits.discharged.view(np.int64), visits.admitted.view(np.int64), visits.patient))
    this, following = order[:-1], order[1:]
    same_day = day_of(visits.admitted[following]) <= day_of(visits.discharged[this])
    goes_on = np.zeros(len(visits), bool)
    goes_on[this] = same_day & (visits.patient[following] == visits.patient[this])
    return goes_on


def _check_fatal_marks(patients: Patients, visits: Visits, metadata: Metadata) -> None:
    """A mark that stands on all of a patient's stays would drop everyone who dies later from the forecasts."""
    stays = visits.inpatient
    last_admission = latest_by(visits.patient[stays], visits.admitted[stays], len(patients))
    fatal = visits.take(np.flatnonzero(visits.died))
    death, ended = patients.death[fatal.patient], day_of(fatal.discharged)
    outlived = (day_of(death) > ended + _slack(death)) | (day_of(last_admission[fatal.patient]) > ended + 2 * DAY)
    contradicted = (outlived | (fatal.survived & np.isnat(death))) & ~_goes_on_in_another_stay(fatal)
    _refuse_many(
        contradicted,
        fatal.died,
        "stays that are marked as fatal were outlived, going by a later stay, the date of death or the destination",
        "The flag must mean 'died in this stay', not 'ever died'. Mend it, or leave it out and give dates of death.",
    )
    metadata.note("stays marked as fatal that the patient seems to have outlived, read as fatal", contradicted)


def _is_fatal(patients: Patients, visits: Visits) -> Array:
    """A stay is fatal if it is marked so, or if the patient died on one of its days.

    Being marked as survived outweighs a death on the last day, unless its clock time is by the discharge.
    """
    death = patients.death[visits.patient]
    day, last_day = day_of(death), day_of(np.fmax(visits.discharged, visits.admitted))
    during = visits.inpatient & (day_of(visits.admitted) <= day) & (day <= last_day)
    by_discharge = ~is_date_only(death) & (death <= known_at(visits.discharged))
    died_after_leaving = visits.survived & (day == last_day) & ~by_discharge
    on_last_day = np.flatnonzero(during & (day == last_day))
    _refuse_many(
        (died_after_leaving & ~visits.died)[on_last_day] & ~_goes_on_in_another_stay(visits.take(on_last_day)),
        patients.dead,
        "deaths fall on the last day of a stay that is marked as survived",
        "Check whether the flag was filled with zeros, or the death date holds the day of last contact.",
    )
    return visits.died | (during & ~died_after_leaving)


def _with_deaths_in_hospital(patients: Patients, visits: Visits, metadata: Metadata) -> Patients:
    fatal = visits.take(np.flatnonzero(visits.died))
    fatal_end = earliest_by(fatal.patient, np.fmax(fatal.discharged, fatal.admitted), len(patients))
    from_stay = np.isnat(patients.death) & ~np.isnat(fatal_end)
    if metadata.has_death_dates:
        metadata.note("deaths with no date, given their fatal visit's discharge", from_stay)
    dead = patients.dead | mask_of(fatal.patient, len(patients))
    return replace(patients, death=np.where(from_stay, fatal_end, patients.death), dead=dead)
