"""The rows that a table has for each patient or each visit, and the one value that they must agree on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.sources.column import BLANK, Column


@dataclass(frozen=True)
class RowGroups:
    row: Array  # each row's group, or BLANK
    ids: pa.StringArray  # of the groups
    kind: str  # patient or visit, for messages

    @classmethod
    def by(cls, keys: Array, ids: Column, kind: str) -> Self:
        """A group for each distinct key, with the id in its rows."""
        row, distinct = pd.factorize(keys)
        member = np.empty(len(distinct), np.int64)
        member[row] = np.arange(len(row))
        return cls(row, ids[member].text(), kind)

    def __len__(self) -> int:
        return len(self.ids)

    def agreed(self, column: Column, values: Array, blank: np.datetime64 | int) -> Array:
        """Each group's value. Its rows may leave the value blank, but may not contradict each other."""
        is_given = ~np.isnat(values) if values.dtype.kind == "M" else values != blank
        given = np.flatnonzero(is_given & (self.row != BLANK))
        agreed = np.full(len(self), blank, values.dtype)
        agreed[self.row[given]] = values[given]
        clashes = given[agreed[self.row[given]] != values[given]]
        if len(clashes):
            owner = self.ids[self.row[clashes[0]]].as_py()
            problem = f"contradicts another row of {self.kind} {owner!r}. Give each {self.kind} one value."
            column.refuse(np.isin(np.arange(len(column)), clashes), problem)
        return agreed

    def text(self, column: Column) -> Column:
        """Each group's value in the column."""
        if not len(column.values):
            return Column.constant(None, len(self), column.origin)
        return replace(column, rows=self.agreed(column, column.rows, BLANK))

    def only(self, groups: Array) -> Self:
        """With the rows of the groups outside this mask in none."""
        return replace(self, row=np.where(groups[self.row], self.row, BLANK))
