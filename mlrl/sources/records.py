"""What every source returns: patients, their visits in time order, and the visits' tokens."""

from collections import Counter
from dataclasses import dataclass, field, fields, replace
from datetime import date
from typing import Self

import numpy as np
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.sources.column import Column

DESTINATION = "discharged_to"


@dataclass(frozen=True)
class Rows:
    """Columns of equal length."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self, rows: Array) -> Self:
        columns = {
            name: column.take(rows) if isinstance(column, pa.Array) else column[rows]
            for name, column in vars(self).items()
        }
        return replace(self, **columns)


@dataclass(frozen=True)
class Patients(Rows):
    id: pa.StringArray
    birth: Array  # where only the year is known, its first day
    sex: Column
    death: Array


@dataclass(frozen=True)
class Visits(Rows):
    """An undated source leaves the times NaT, and its visits are ordered by id."""

    id: pa.StringArray
    patient: Array  # a row of Patients
    admitted: Array
    discharged: Array  # NaT for a stay that has not ended
    died: Array
    inpatient: Array
    planned: Array
    readmitted: Array  # an undated source's own 30-day flag
    age: Array  # whole years at admission, or NaN


@dataclass(frozen=True)
class Codes(Rows):
    visit: Array  # a row of Visits
    token: Column  # for a number, the name of its field
    number: Array  # NaN for a plain token


@dataclass
class Facts:
    """What a source knows about itself. `excluded` and `noted` count by reason."""

    dated: bool = True
    shifted_dates: bool = False
    has_death_dates: bool = True
    has_fatal_visits: bool = True
    has_planned: bool = False
    follow_up_days: int | None = None
    end: date | None = None
    icd10_mapped: bool = False
    public: bool = False
    synthetic: bool = False
    features: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    excluded: Counter[str] = field(default_factory=Counter)
    noted: Counter[str] = field(default_factory=Counter)

    def copy(self) -> Self:
        """With counts of its own."""
        return replace(self, excluded=self.excluded.copy(), noted=self.noted.copy())

    def exclude(self, reason: str, rows: Array) -> None:
        if count := int(np.count_nonzero(rows)):
            self.excluded[reason] += count

    def note(self, reason: str, rows: Array) -> None:
        if count := int(np.count_nonzero(rows)):
            self.noted[reason] += count


@dataclass(frozen=True)
class Records:
    """Patients are in id order; visits are ordered by patient, discharge, admission and id."""

    patients: Patients
    visits: Visits
    codes: Codes
    facts: Facts

    def without_destinations(self) -> "Records":
        return replace(self, codes=self.codes.take(~self.codes.token.matches(f"^{DESTINATION}:")))
