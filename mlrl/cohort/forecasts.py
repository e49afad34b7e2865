"""The discharges at which a forecast is made. Training and scoring share these rules."""

from typing import NamedTuple

import numpy as np

from mlrl.arrays import Array, offsets_of, run_starts
from mlrl.sources.column import BLANK
from mlrl.sources.records import Records, Visits
from mlrl.sources.times import NO_TIME, day_of, days_between, whole_years

ADULT_AGE = 18
DEAD = "a death is recorded"


class Exclusion(NamedTuple):
    """A rule that keeps some visits from giving a sample or a risk."""

    counted_as: str  # after a number, among a cohort's exclusions
    reason: str  # on the row of a patient who gets no risk
    applies: Array  # a mask of visits


def discharge_exclusions(records: Records, min_age: int) -> list[Exclusion]:
    """What keeps a visit from giving a forecast, each with a mask of visits. The first that applies is the reason."""
    visits, patients = records.visits, records.patients
    death, age = patients.death[visits.patient], age_at_admission(records)
    deaths_so_far = offsets_of(visits.died)
    fatal_by_now = deaths_so_far[1:] > deaths_so_far[visit_offsets(records)[visits.patient]]
    undated_death = patients.dead[visits.patient] & np.isnat(death) & records.metadata.dated
    transfer = days_between(visits.discharged, earliest_later_admission(visits, visits.inpatient)) <= 0
    return [
        Exclusion("outpatient visits, which are read but not forecast from", "no inpatient stay", ~visits.inpatient),
        Exclusion("visits at or after a fatal one", DEAD, fatal_by_now),
        Exclusion("stays with no discharge", "still in hospital", records.open_stays),
        Exclusion("stays with one date missing or impossible", "the stay has an impossible date", visits.misdated),
        Exclusion("visits that end after the recorded death", DEAD, day_of(visits.discharged) > day_of(death)),
        Exclusion("stays of a patient whose death has no usable date", DEAD, undated_death),
        Exclusion("discharges that are transfers", "transferred to another stay", transfer),
        Exclusion(f"visits under the age of {min_age}", f"under the age of {min_age}", age < min_age),
        Exclusion("visits at an unknown age", "the age is unknown", np.isnan(age) & (min_age > ADULT_AGE)),
    ]


def age_at_admission(records: Records) -> Array:
    """As `visits.age`, but not capped for the oldest."""
    visits = records.visits
    return np.fmax(whole_years(records.patients.birth[visits.patient], visits.admitted), visits.age)


def unknown_endings(records: Records) -> Array:
    """A mask of the stays that are still going on, or that a death could have ended for all that the records say."""
    visits = records.visits
    unmarked = visits.misdated & ~visits.survived & records.patients.dead[visits.patient]
    return (records.open_stays | unmarked) & ~visits.died


def visit_offsets(records: Records) -> Array:
    """Patient p has the visits from offsets[p] up to offsets[p + 1]."""
    return offsets_of(np.bincount(records.visits.patient, minlength=len(records.patients)))


def next_among(visits: Visits, eligible: Array) -> Array:
    """For each visit, the row of the same patient's next eligible visit, or BLANK."""
    rows = np.append(np.flatnonzero(eligible), BLANK)
    following = rows[np.cumsum(eligible)]
    return np.where(visits.patient[following] == visits.patient, following, BLANK)


def earliest_later_admission(visits: Visits, eligible: Array) -> Array:
    """For each visit, the first admission among the patient's later eligible visits, or NaT.

    Visits are in discharge order, so the next one need not be the first admitted.
    """
    by_time = np.argsort(visits.admitted, kind="stable")
    rank = np.empty(len(visits), np.int64)
    rank[by_time] = np.arange(len(visits))
    # Offsetting each patient's ranks lets one running minimum serve all patients.
    offset = visits.patient.astype(np.int64) * (len(visits) + 1)
    from_here = np.minimum.accumulate((np.where(eligible, rank, len(visits)) + offset)[::-1])[::-1] - offset
    later = np.where(np.roll(run_starts(visits.patient), -1), len(visits), np.roll(from_here, -1))
    return np.append(visits.admitted[by_time], NO_TIME)[later]
