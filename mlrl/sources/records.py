"""What every source returns: patients, their visits in time order, and the visits' events."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array, next_times
from mlrl.errors import Settings
from mlrl.sources.column import Column
from mlrl.sources.measurements import Measurements
from mlrl.sources.periods import Periods
from mlrl.sources.rows import Events, Rows
from mlrl.sources.settings import Conventions, Feature
from mlrl.sources.times import DAY, NO_TIME, SECOND, known_at

DESTINATION, LENGTH_OF_STAY, DAYS_SINCE_LAST_VISIT = "discharged_to", "length_of_stay", "days_since_last_visit"
LENGTH_FIELDS = (LENGTH_OF_STAY, "time_in_hospital", "los")  # ours, Diabetes-130's, and the usual heading
USUAL_STAY = 30 * DAY


@dataclass(frozen=True)
class Patients(Rows):
    id: pa.StringArray
    birth: Array  # where only the year is known, its first day
    sex: Column
    death: Array
    dead: Array  # whether a death is recorded, with or without a date
    observed_from: Array  # as the source states these two, or NaT; tasks go by Records.periods
    observed_until: Array


@dataclass(frozen=True)
class Visits(Rows):
    """An undated source leaves the times NaT, and its visits are ordered by id."""

    id: pa.StringArray
    patient: Array  # a row of Patients
    admitted: Array
    discharged: Array  # NaT for a stay that has not ended
    died: Array
    survived: Array  # whether a flag or a destination says so; with neither `died` nor this, the source is silent
    inpatient: Array
    planned: Array
    readmitted: Array  # an undated source's own 30-day flag
    age: Array  # whole years at admission, or NaN
    misdated: Array  # one of the stay's two dates cannot be right, so both hold the other one
    unread_codes: Array  # how many of its diagnosis cells hold something that is no code
    groups: Mapping[str, Column]  # such as race or payer, which results are reported by

    def over_at(self) -> Array:
        """When each visit is known to be over, or NaT for a stay that may still be going on.

        A discharge may merely have been left blank. The next stay shows that, and so does any visit a month later.
        """
        over, rows = known_at(self.discharged), np.flatnonzero(np.isnat(self.discharged) & ~np.isnat(self.admitted))
        next_stay = self.next_admission(rows, self.admitted[rows], among=self.inpatient)
        much_later = self.next_admission(rows, self.admitted[rows] + USUAL_STAY, among=~self.inpatient)
        over[rows] = np.fmin(next_stay, much_later) - SECOND
        return over

    def next_admission(self, rows: Array, after: Array, among: Array) -> Array:
        """For each of `rows`, its patient's first admission after a time among the masked visits, or NaT."""
        patient = self.patient[rows]
        among = among & np.isin(self.patient, patient)
        return next_times(patient, after, self.patient[among], self.admitted[among])


@dataclass
class Metadata:
    """What a source knows about itself, and what was found while reading it. None of it names a patient."""

    dated: bool = True
    shifted_dates: bool = False
    has_death_dates: bool = False
    has_planned: bool = False
    flags_readmission: bool = False
    follow_up_days: int | None = None
    age_band_years: int = 1
    end: date | None = None  # data.end; in a cohort, the end that was applied
    end_basis: str = ""  # why the data ends there
    public: bool = False
    synthetic: bool = False
    conventions: Conventions = field(default_factory=Conventions)  # as this data shows them
    features: list[Feature] = field(default_factory=list)  # those that were read, and have events
    unread_features: list[Feature] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)
    fields: set[str] = field(default_factory=set)  # those that the data has a place for, filled or not, such as age
    names: dict[str, str] = field(default_factory=dict)  # by code
    excluded: Counter[str] = field(default_factory=Counter)  # by reason
    # From a question's moments to its samples: first what they are and then why some go, each with how many are left.
    flow: list[tuple[str, int]] = field(default_factory=list)
    noted: Counter[str] = field(default_factory=Counter)  # kept, by what is odd about them
    notes: list[str] = field(default_factory=list)  # sentences that a reader of the results must see
    untrainable: list[str] = field(default_factory=list)  # why no model may be fitted, though a saved one may score

    def copy(self) -> Self:
        """With counts and notes of its own."""
        return replace(self, **{name: getattr(self, name).copy() for name in ("excluded", "flow", "noted", "notes")})

    def exclude(self, reason: str, rows: Array | int) -> None:
        """Counts what is left out. `rows` is a mask of them, or their number."""
        _count(self.excluded, reason, rows)

    def note(self, reason: str, rows: Array | int) -> None:
        """Counts what is kept though it is odd."""
        _count(self.noted, reason, rows)

    def observe(self, **conventions: object) -> None:
        self.conventions = self.conventions.model_copy(update=conventions)


def _count(counts: Counter[str], reason: str, rows: Array | int) -> None:
    count = rows if isinstance(rows, int) else int(np.count_nonzero(rows))
    if count:
        counts[reason] += count


@dataclass(frozen=True, repr=False)
class Records:
    """Patients are in id order; visits are ordered by patient, when their end was known, admission and id."""

    patients: Patients
    visits: Visits
    events: Events
    measurements: Measurements  # which can be so many that they are stored apart
    periods: Periods
    metadata: Metadata

    def __repr__(self) -> str:
        events = len(self.events) + len(self.measurements)
        sizes = f"{len(self.patients):,} patients, {len(self.visits):,} visits, {events:,} events"
        return f"Records({sizes}: {', '.join(self.metadata.features)})"

    @property
    def tells_how_stays_end(self) -> bool:
        return bool(self.patients.dead.any() or self.visits.survived.any())

    @property
    def open_stays(self) -> Array:
        """A mask of the visits that have not ended."""
        return np.isnat(self.visits.discharged) & self.metadata.dated

    @classmethod
    def from_frames(
        cls,
        visits: pd.DataFrame,
        events: pd.DataFrame,
        patients: pd.DataFrame | None = None,
        source: Settings | None = None,
        **keys: Any,
    ) -> Records:
        """Records from outside code, checked like any source's.

        visits: patient_id, visit_id, admitted and discharged, and any other role of a table, such as died.
        events: code, and visit_id or else patient_id and time. Optionally feature (else diagnoses), and the other roles
            of a layout's events, such as value.
        patients: patient_id, and any other role of a layout's patients, such as birth_date.
        source: the Source that is reading them, whose `data` keys then apply.
        keys: further `data` keys of a table, such as `icd_version`.
        """
        from mlrl.sources.frames import read_frames  # which builds on this module

        return read_frames(visits, events, patients, source, keys)


def make_patients(
    ids: pa.StringArray,
    birth: Array,
    sex: Column,
    death: Array,
    *,
    dead: Array | bool = False,
    observed_from: Array | np.datetime64 = NO_TIME,
    observed_until: Array | np.datetime64 = NO_TIME,
) -> Patients:
    """`dead` marks those whom the source calls dead whatever their date says. `assemble` adds the others."""
    rest = (dead, observed_from, observed_until)
    return Patients(ids, birth, sex, death, *(np.full(len(ids), value) for value in rest))


def make_visits(
    ids: pa.StringArray,
    patient: Array,
    admitted: Array,
    discharged: Array,
    *,
    died: Array | bool = False,
    survived: Array | bool = False,
    inpatient: Array | bool = True,
    planned: Array | bool = False,
    readmitted: Array | bool = False,
    age: Array | float = np.nan,
    groups: Mapping[str, Column] | None = None,
) -> Visits:
    """Visits as their source states them. `assemble` weighs that against the dates."""
    misdated, unread_codes = False, 0
    rest = (died, survived, inpatient, planned, readmitted, age, misdated, unread_codes)
    columns: list[Any] = [np.full(len(ids), value) for value in rest]
    columns.append({name: column for name, column in (groups or {}).items() if column.filled.any()})
    return Visits(ids, patient, admitted, discharged, *columns)
