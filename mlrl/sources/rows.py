"""Tables as columns of equal length, and the one of events."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.sources.column import Column


@dataclass(frozen=True)
class Rows:
    """Columns of equal length. A field may also hold a dict of columns, or something that is true of all rows."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self, rows: Array) -> Self:
        """The chosen rows. `rows` holds their numbers, or is a mask."""
        return replace(self, **{name: _take(column, rows) for name, column in vars(self).items()})

    def only(self, keep: Array) -> Self:
        """As `take` with a mask, but with no copy where it keeps every row."""
        return self if keep.all() else self.take(keep)


def _take(column: Any, rows: Array) -> Any:
    if isinstance(column, Mapping):
        return {name: inner[rows] for name, inner in column.items()}
    if isinstance(column, pa.Array):
        return column.take(rows)
    return column[rows] if isinstance(column, np.ndarray | Column) else column


@dataclass(frozen=True)
class Events(Rows):
    """What was recorded, whether or not a model may read it."""

    patient: Array  # a row of Patients
    visit: Array  # a row of Visits, or BLANK for an event that falls in none
    time: Array  # when it became known; NaT without dates, and for what is known only once an open stay ends
    feature: Column  # diagnoses, drugs and so on
    code: Column  # in full and with its system, as in icd9:4280 or drug:heparin; for a number, its field, as in age
    value: Array  # NaN for a plain code
    unit: Column
    principal: Array | bool = False  # whether it is its visit's principal diagnosis

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        parts = parts or [cls.none()]
        return cls(
            patient=np.concatenate([part.patient for part in parts]),
            visit=np.concatenate([part.visit for part in parts]),
            time=np.concatenate([part.time for part in parts]),
            feature=Column.concatenate([part.feature for part in parts]),
            code=Column.concatenate([part.code for part in parts]),
            value=np.concatenate([part.value for part in parts]),
            unit=Column.concatenate([part.unit for part in parts]),
            principal=np.concatenate([np.full(len(part), part.principal) for part in parts]),
        )

    @classmethod
    def none(cls) -> Self:
        rows, text = np.empty(0, np.int32), Column.constant(None, 0)
        return cls(rows, rows, np.empty(0, "M8[s]"), text, text, np.empty(0, np.float32), text)
