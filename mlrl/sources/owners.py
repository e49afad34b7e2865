"""Finding the visit or the patient that each row of a table of events belongs to."""

from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.sources.codes import Owner
from mlrl.sources.column import BLANK, Column, loose_ids
from mlrl.sources.records import Patients, Visits
from mlrl.sources.scan import Cells, Table

AMBIGUOUS = -2


class IdIndex:
    """Distinct ids, hashed once so that batch after batch can be looked up.

    An id that has lost or gained leading zeros or capitals is still found.
    """

    def __init__(self, ids: pa.StringArray) -> None:
        self.ids = ids

    def find(self, table: Table | Cells, name: str) -> tuple[Array, Array]:
        """Where each row's id stands among the ids, or BLANK; and a mask of the rows that have an id.

        Databases write 0 or -1 for no id, so those are ids only if they are found.
        """
        if isinstance(table, Cells) and self._numbers is not None:
            typed = table.typed(name, pa.int64())
            if typed is not None:
                filled, numbers = np.asarray(typed.is_valid()), typed.fill_null(0).to_numpy()
                position = np.where(filled, self._numbers.get_indexer(numbers), BLANK)
                return position, (position != BLANK) | ((numbers != 0) & (numbers != -1))
        column = table[name].ids(optional=True)
        position = column.spread(self._positions(column.values), BLANK)
        column.check(position == AMBIGUOUS, "could be either of two ids. Spell the ids alike in each file.")
        return position, (position != BLANK) | (column.filled & ~column.among([0, -1]))

    @property
    def is_unique(self) -> bool:
        """Whether the ids are distinct indeed."""
        return self._numbers is not None or self._exact.is_unique

    def _positions(self, values: pa.StringArray) -> Array:
        numbers = _as_integers(values)
        if numbers is not None and self._numbers is not None:
            return self._numbers.get_indexer(numbers)
        position = self._exact.get_indexer(_as_objects(values))
        missing = np.flatnonzero(position == BLANK)
        if len(missing):
            spellings, owner = self._loose
            position[missing] = owner[spellings.get_indexer(_as_objects(loose_ids(values.take(missing))))]
        return position

    @cached_property
    def _numbers(self) -> pd.Index | None:
        """Most ids are integers, which are many times faster to look up."""
        numbers = _as_integers(self.ids)
        index = None if numbers is None else pd.Index(numbers)
        return index if index is not None and index.is_unique else None

    @cached_property
    def _exact(self) -> pd.Index:
        return _as_objects(self.ids)

    @cached_property
    def _loose(self) -> tuple[pd.Index, Array]:
        """The distinct loose spellings, and the id of each. A spare last element is that of a spelling not found."""
        spelling = Column.of(loose_ids(self.ids))
        owner = np.full(len(spelling.values) + 1, BLANK)
        owner[spelling.rows] = np.arange(len(self.ids))
        owner[np.flatnonzero(np.bincount(spelling.rows) > 1)] = AMBIGUOUS
        return _as_objects(spelling.values), owner


def _as_integers(ids: pa.StringArray) -> Array | None:
    with suppress(pa.ArrowInvalid):
        ids[:100].cast(pa.int64())  # Arrow is slow to fail on many cells
        return ids.cast(pa.int64()).to_numpy()
    return None


def _as_objects(ids: pa.StringArray) -> pd.Index:
    return pd.Index(ids.to_numpy(zero_copy_only=False), dtype=object)


class Owners:
    """A source's patients and visits, by their ids."""

    def __init__(self, patients: Patients, visits: Visits) -> None:
        self.patient_ids = IdIndex(patients.id)
        self.visits = visits

    def find(self, table: Table | Cells, visit_id: str, patient_id: str) -> Owner:
        """By the columns with these names. A row that names an unknown visit, or another patient's, has no owner."""
        patient, names_patient = self.patient_ids.find(table, patient_id)
        visit_ids, pairs = self._visit_ids
        visit, names_visit = visit_ids.find(table, visit_id)
        if pairs is not None:
            visit = np.where(visit == BLANK, BLANK, pairs.get_indexer(patient * len(visit_ids.ids) + visit))
        is_anothers = names_patient & (self.visits.patient[visit] != patient)
        return Owner(
            np.where(is_anothers, BLANK, visit).astype(np.int32), np.where(names_visit, BLANK, patient).astype(np.int32)
        )

    @property
    def need_patient_ids(self) -> bool:
        """Whether each patient's visits are numbered afresh."""
        return self._visit_ids[1] is not None

    @cached_property
    def _visit_ids(self) -> tuple[IdIndex, pd.Index | None]:
        """The distinct ids and, if they repeat, a number for each visit's pair of patient and id."""
        index = IdIndex(self.visits.id)
        if index.is_unique:
            return index, None
        ids = Column.of(self.visits.id)
        pairs = pd.Index(self.visits.patient.astype(np.int64) * len(ids.values) + ids.rows)
        # No row is found under the visit of an unknown patient, or under the second of two with the same pair.
        unused = -len(ids.values) - 1 - np.arange(len(ids))
        return IdIndex(ids.values), pd.Index(np.where(pairs.duplicated() | (pairs < 0), unused, pairs))
