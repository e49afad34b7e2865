"""What a patient's visits say of one another: which follows, which was fatal, and when the patient was in hospital."""

import numpy as np

from mlrl.arrays import Array, offsets_of, run_ends, time_keys, with_spare
from mlrl.sources.column import BLANK
from mlrl.sources.placement import Spans
from mlrl.sources.records import Records, Visits
from mlrl.sources.times import NO_TIME, SECOND, known_at


def in_hospital(visits: Visits, patient: Array, time: Array) -> Array:
    """For each pair, whether an inpatient stay had begun by that time and had no discharge by then.

    Unlike `Visits.over_at`, this never takes a stay with no discharge to be over, so no doubtful moment gives a sample.
    """
    stays = Spans.of(visits, np.flatnonzero(visits.inpatient), known_at(visits.discharged))
    return stays.holding(time_keys(patient, time), time_keys(patient, time + SECOND)) != BLANK


def stay_ends(records: Records, stays: Array) -> Array:
    """Of these rows of Visits: the discharge or, for a fatal stay that has none, the death."""
    visits = records.visits
    by_death = records.open_stays[stays] & visits.died[stays]
    return np.where(by_death, records.patients.death[visits.patient[stays]], visits.discharged[stays])


def fatal_so_far(records: Records) -> Array:
    """A mask of the visits that were fatal, or follow one that was. A spare last element is False, for BLANK."""
    deaths = offsets_of(records.visits.died)
    return with_spare(deaths[1:] > deaths[visit_offsets(records)[records.visits.patient]], False)


def undated_deaths(records: Records) -> Array:
    """A mask of the patients who have died, in data with dates that does not say when."""
    return records.patients.dead & np.isnat(records.patients.death) & records.metadata.dated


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
    rows = with_spare(np.flatnonzero(eligible), BLANK)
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
    later = np.where(run_ends(visits.patient), len(visits), np.roll(from_here, -1))
    return np.append(visits.admitted[by_time], NO_TIME)[later]
