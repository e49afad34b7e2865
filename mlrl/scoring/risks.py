"""Where each patient is scored, and the table of their risks. Nobody is dropped: who has no risk has a reason."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.cohort.forecasts import DEAD, Obstacle, obstacles
from mlrl.errors import MlrlError
from mlrl.scoring.inputs import Inputs
from mlrl.sources.column import BLANK, Column
from mlrl.sources.records import Records
from mlrl.sources.times import day_of

At = Literal["latest_visit", "every_visit"]
NO_VISIT = "no visit"


@dataclass(frozen=True)
class Moments:
    """Rows in the order of patients and time. A row is scored if its reason is blank."""

    patient: Array
    visit: Array  # BLANK for a patient with none
    reason: Column

    @classmethod
    def of(cls, inputs: Inputs, at: At) -> Self:
        """One row for each patient, or with `every_visit` one for each moment at which the task forecasts.

        Those include the moments before a death. A patient who has none keeps their one row.
        """
        records, forecast = inputs.records, inputs.task.is_forecast
        _check_end(records)
        rules = obstacles(records, inputs.task) if forecast else [Obstacle("", "still in hospital", records.open_stays)]
        reasons = [*(obstacle.reason for obstacle in rules + inputs.defects), DEAD, NO_VISIT]
        is_moment = ~np.logical_or.reduce([rule.applies for rule in rules])
        first_reason = np.select(
            [obstacle.applies for obstacle in rules + inputs.defects], range(len(reasons) - 2), BLANK
        )

        patient, visit = np.arange(len(records.patients)), _latest_visits(records, inpatient=forecast)
        reason = np.where(visit == BLANK, reasons.index(NO_VISIT), first_reason[visit])
        reason = np.where(records.patients.dead & forecast, reasons.index(DEAD), reason)
        if at == "every_visit":
            moments = np.flatnonzero(is_moment)
            others = np.setdiff1d(patient, records.visits.patient[moments])
            patient = np.concatenate([records.visits.patient[moments], others])
            visit, reason = np.append(moments, visit[others]), np.append(first_reason[moments], reason[others])
        # With no risk at all because of what the visits hold, the fault lies in the file.
        defective = (reason >= len(rules)) & (reason < len(rules) + len(inputs.defects))
        if defective.any() and not (reason == BLANK).any():
            raise MlrlError(f"Nobody can be scored: {reasons[reason[defective][0]]}.")
        order = np.argsort(patient, kind="stable")
        return cls(patient[order], visit[order], Column.of(reasons, reason[order]))

    @property
    def scored(self) -> Array:
        return ~self.reason.filled


def risks(inputs: Inputs, at: At) -> pd.DataFrame:
    """A row for each of `Moments.of`, with the calibrated risk and whether it is flagged, or the reason for neither."""
    moments, records = Moments.of(inputs, at), inputs.records
    scored = moments.scored
    probability = np.full(len(scored), np.nan)
    probability[scored] = inputs.model.probabilities(inputs.histories(moments.visit[scored]))
    no_visit = moments.visit == BLANK
    return pd.DataFrame(
        {
            "patient_id": records.patients.id.take(moments.patient).to_pandas(),
            "visit_id": records.visits.id.take(pa.array(moments.visit, mask=no_visit)).to_pandas(),
            "probability": probability,
            "unknown_codes": np.where(no_visit, 0, inputs.unknown_counts()[moments.visit]),
            "flagged": pd.arrays.BooleanArray(probability >= inputs.model.card.threshold, ~scored),
            "reason": moments.reason.text().to_pandas(),
        }
    )


def last_of_each_patient(records: Records, rows: Array) -> Array:
    """Each patient's last visit among the visits `rows`, or BLANK."""
    last = np.full(len(records.patients), BLANK)
    np.maximum.at(last, records.visits.patient[rows], rows)
    return last


def _latest_visits(records: Records, inpatient: bool) -> Array:
    """Each patient's last visit that has ended, a stay if `inpatient`. Failing that, the visit that shows why not."""
    eligible = records.visits.inpatient | (not inpatient)
    latest = np.full(len(records.patients), BLANK)
    for chosen in (eligible & ~records.open_stays, eligible, np.ones_like(eligible)):
        latest = np.where(latest == BLANK, last_of_each_patient(records, np.flatnonzero(chosen)), latest)
    return latest


def _check_end(records: Records) -> None:
    end = records.facts.end
    if end and (day_of(records.visits.discharged) > np.datetime64(end)).any():
        raise MlrlError(f"data.end={end} ends follow-up, but scoring reads later visits too. Leave it out.")
