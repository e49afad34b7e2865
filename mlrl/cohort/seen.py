"""The patients whom a model, or any that it started from, has learned from."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array, earliest_by
from mlrl.cohort.stays import visit_offsets
from mlrl.sources.column import loose_ids
from mlrl.sources.records import Records

UNSEEN, VALIDATED, TRAINED = range(3)  # how much a model has learned from a patient


@dataclass(frozen=True)
class Seen:
    """Its `table` has their `patient_id` and `split`: train, or val for those who only chose an epoch or a calibration.

    Two sites may number their patients alike. `namesakes` has the marks of other people who are known to share the id.
    """

    COLUMNS: ClassVar[list[str]] = ["patient_id", "split", "namesakes"]
    table: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=Seen.COLUMNS, dtype="str"))

    @classmethod
    def of(cls, splits: pd.DataFrame, trains_on_validation: bool) -> Self:
        """From a run's splits.parquet."""
        learned = splits[splits["split"] != "test"].assign(namesakes="")
        return cls((learned.assign(split="train") if trains_on_validation else learned)[cls.COLUMNS])

    def __or__(self, other: Seen) -> Seen:
        return Seen(pd.concat([self.table, other.table]).drop_duplicates(ignore_index=True))

    def exposure(self, records: Records) -> Array:
        """For each patient: UNSEEN, VALIDATED or TRAINED."""
        exposure = np.full(len(records.patients), UNSEEN)
        if len(self.table):
            pairs = self._with_the_same_id(records)
            is_other = np.strings.find(pairs["namesakes"].to_numpy(str), pairs["mark"].to_numpy(str)) >= 0
            same = pairs[~is_other]
            np.maximum.at(exposure, same["patient"], np.where(same["split"] == "train", TRAINED, VALIDATED))
        return exposure

    def but_for(self, records: Records) -> Seen:
        """The same people, knowing that these patients are others, whatever their ids."""
        marks = self._with_the_same_id(records).groupby("row")["mark"].sum()
        table = self.table.reset_index(drop=True)
        return Seen(table.assign(namesakes=table["namesakes"] + marks.reindex(table.index, fill_value="")))

    def _with_the_same_id(self, records: Records) -> pd.DataFrame:
        """Each pair of a `row` of the table and a `patient`, with their `mark`. Leading zeros do not count."""
        ids = loose_ids(pa.array(self.table["patient_id"].to_numpy(object), pa.string()))
        ours = self.table.assign(id=ids.to_pandas().array, row=np.arange(len(ids)))
        theirs = pd.DataFrame({"id": loose_ids(records.patients.id).to_pandas(), "mark": _marks(records)})
        return ours.merge(theirs.assign(patient=np.arange(len(theirs))), on="id")


def _marks(records: Records) -> pd.Series:
    """For each patient, a hash of their birth and their first visit, which tells them from a namesake."""
    offsets, visits = visit_offsets(records), records.visits
    first_visit = visits.id.take(pa.array(offsets[:-1], mask=np.diff(offsets) == 0)).to_pandas()
    first_seen = earliest_by(visits.patient, visits.admitted, len(records.patients))
    facts = {"birth": records.patients.birth, "seen": first_seen, "visit": first_visit}
    return "(" + pd.util.hash_pandas_object(pd.DataFrame(facts), index=False).astype("str") + ")"
