"""The first check of every batch of codes that a source hands over."""

from dataclasses import replace

import numpy as np

from mlrl.arrays import Array, mask_of, with_spare
from mlrl.sources.codes import Codes
from mlrl.sources.column import BLANK
from mlrl.sources.records import Metadata, Visits
from mlrl.sources.source import Source
from mlrl.sources.times import day_of, is_date_only


class Intake:
    """`visit_row` and `patient_row` say where each of the source's visits and patients stands now."""

    def __init__(
        self, source: Source, visit_row: Array, patient_row: Array, visits: Visits, metadata: Metadata
    ) -> None:
        self.visit_row = visit_row
        self.visits = visits
        self.metadata = metadata
        # An event with no visit is read only for a patient who has some, in data with dates.
        placeable = mask_of(visits.patient, len(patient_row))[patient_row] & metadata.dated
        self.patient_row = with_spare(np.where(placeable & (not source.require_visit_id), patient_row, BLANK), BLANK)
        self.discharged = visits.discharged.copy()
        self.is_instant = (visits.discharged == visits.admitted) & ~is_date_only(visits.admitted)
        self.has_instants = self.is_instant.any()

    def usable(self, feature: str, part: Codes) -> Codes:
        """Those of the codes that have a known visit, or else a patient and a time. The others are counted."""
        visit, patient = self.visit_row[part.visit], None
        is_owned = visit != BLANK
        if part.patient is not None and part.time is not None and not is_owned.all():
            patient = self.patient_row[part.patient].astype(np.int32)
            is_owned |= (patient != BLANK) & ~np.isnat(part.time)
        self.metadata.exclude(f"{feature} rows with no known visit", ~is_owned)
        part = replace(part, visit=visit, patient=patient).only(is_owned & part.code.filled)
        # A later result is read with its day instead, so that it cannot change what an earlier sample reads.
        if self.has_instants and part.time is not None and feature != "measurements":
            self._extend_instants(part.visit, part.time)
        return part

    def _extend_instants(self, visit: Array, time: Array) -> None:
        """A visit that begins and ends at one clock time has no recorded end. It lasts to its last event that day."""
        rows = np.flatnonzero((visit != BLANK) & self.is_instant[visit])
        rows = rows[day_of(time[rows]) == day_of(self.visits.admitted[visit[rows]])]
        np.maximum.at(self.discharged.view(np.int64), visit[rows], time[rows].view(np.int64))
