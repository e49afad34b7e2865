"""OMOP's observation periods. In claims they are enrolments; from a health record they mostly just span the events."""

from dataclasses import replace
from typing import Literal

import numpy as np

from mlrl.arrays import Array, latest_by
from mlrl.sources.column import BLANK, Column
from mlrl.sources.periods import Periods
from mlrl.sources.records import Records
from mlrl.sources.times import DAY, day_of

PeriodKind = Literal["enrolment", "span"]
TELLING_SHARE, FEWEST_ENDS, FEWEST_PATIENTS = 1 / 3, 10, 100


def with_periods(
    records: Records, person: Column, start: Array, end: Array, stated: PeriodKind | None, trained: PeriodKind | None
) -> Records:
    """The records with these rows of observation_period.

    Unless their kind is `stated`, the periods show it. A few cannot, and then it is that of a saved model's training.
    """
    patient = person.ids_in(records.patients.id)
    usable = (patient != BLANK) & ~(day_of(end) < day_of(start))
    records.metadata.exclude("observation periods of an unknown patient, or that end before they begin", ~usable)
    periods = Periods.of(patient[usable], start[usable], end[usable])
    kind = stated or (trained if len(records.patients) < FEWEST_PATIENTS else None)
    kind = kind or ("span" if _follow_the_visits(periods, records) else "enrolment")
    records.metadata.observe(observation_periods=kind)
    return replace(records, periods=replace(periods, limit_follow_up=kind == "enrolment"))


def _follow_the_visits(periods: Periods, records: Records) -> bool:
    """Whether many periods of the living end with the patient's last visit, or one fixed number of days after it.

    period_type_concept_id cannot tell, as conversions fill it in many ways.
    """
    visits, count = records.visits, len(records.patients)
    end = day_of(periods.last_ends(count))
    last_visit = day_of(latest_by(visits.patient, np.fmax(visits.admitted, visits.discharged), count))
    judged = ~records.patients.dead & ~np.isnat(end) & ~np.isnat(last_visit)
    if not judged.any():
        return False
    end, days_after = end[judged], (end - last_visit)[judged] // DAY
    distinct, counts = np.unique(days_after, return_counts=True)
    is_usual = days_after == distinct[counts.argmax()]
    has_fixed_margin = is_usual.mean() > TELLING_SHARE and len(np.unique(end[is_usual])) >= FEWEST_ENDS
    return bool(has_fixed_margin or np.mean(np.abs(days_after) <= 1) > TELLING_SHARE)
