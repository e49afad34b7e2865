"""Where each patient is scored, and the table of their risks. Nobody is dropped: who has no risk has a reason."""

from dataclasses import dataclass
from datetime import date
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.cohort.forecasts import DEAD
from mlrl.cohort.samples import Anchors
from mlrl.cohort.task import Task
from mlrl.errors import MlrlError
from mlrl.scoring.inputs import Inputs
from mlrl.sources.column import BLANK, Column
from mlrl.sources.records import Records
from mlrl.sources.times import NO_TIME, day_of, end_of_day

At = Literal["latest_visit", "every_visit"] | date
NO_VISIT = "no visit"


@dataclass(frozen=True)
class Moments(Anchors):
    """Rows in the order of patients and time. A row is scored if its reason is blank."""

    reason: Column

    @classmethod
    def of(cls, inputs: Inputs, at: At) -> Self:
        """One row for each patient, or with `every_visit` one for each moment at which the task forecasts.

        Those include the moments before a death. A patient who has none keeps their one row.
        """
        records, task = inputs.records, inputs.task
        _check_end(records)
        rules, patient = task.exclusions(records), np.arange(len(records.patients))
        if isinstance(at, date):
            anchors = Anchors.at_times(records, patient, np.full(len(patient), _end_of(at, task, records)))
            dead = records.patients.dead & ~(day_of(records.patients.death) > day_of(anchors.time))
        else:
            visit = _latest_visits(records, inpatient=task.is_forecast)
            dead = records.patients.dead & task.is_forecast
            if at == "every_visit":
                moments = np.flatnonzero(~np.logical_or.reduce([rule.applies for rule in rules]))
                others = np.setdiff1d(patient, records.visits.patient[moments])
                patient = np.concatenate([records.visits.patient[moments], others])
                visit, dead = np.append(moments, visit[others]), np.append(np.zeros(len(moments), bool), dead[others])
            anchors = Anchors(patient, np.where(visit == BLANK, NO_TIME, Anchors.at_end_of(records, visit).time), visit)

        # Each row gets the first of the reasons that applies.
        expected = [(DEAD, dead), (NO_VISIT, anchors.last == BLANK)]
        expected += [(rule.reason, rule.applies[anchors.last]) for rule in rules]
        reasons, masks = zip(
            *expected, *((defect.reason, defect.applies) for defect in inputs.defects(anchors)), strict=True
        )
        reason = np.select(masks, range(len(masks)), BLANK)
        # With no risk at all because of what the visits hold, the fault lies in the file.
        defective = reason >= len(expected)
        if defective.any() and not (reason == BLANK).any():
            raise MlrlError(f"Nobody can be scored: {reasons[reason[defective][0]]}.")
        rows = cls(anchors.patient, anchors.time, anchors.last, Column.of(reasons, reason))
        return rows.take(np.argsort(anchors.patient, kind="stable"))

    @property
    def scored(self) -> Array:
        return ~self.reason.filled


def risks(inputs: Inputs, at: At) -> pd.DataFrame:
    """A row for each of `Moments.of`, with the calibrated risk and whether it is flagged, or the reason for neither."""
    moments, records = Moments.of(inputs, at), inputs.records
    scored = moments.scored
    probability = np.full(len(scored), np.nan)
    probability[scored] = inputs.model.probabilities(inputs.histories(moments.take(scored)))
    no_visit = moments.last == BLANK
    return pd.DataFrame(
        {
            "patient_id": records.patients.id.take(moments.patient).to_pandas(),
            "visit_id": records.visits.id.take(pa.array(moments.last, mask=no_visit)).to_pandas(),
            "probability": probability,
            "unknown_codes": np.where(no_visit, 0, inputs.unknown_counts(moments)),
            "flagged": pd.arrays.BooleanArray(probability >= inputs.model.card.threshold, ~scored),
            "reason": moments.reason.text().to_pandas(),
            "time": moments.time.astype("M8[ms]"),  # as it comes back from Parquet
        }
    )


def parse_at(at: object) -> At:
    """What the user gave as `at`."""
    if at in ("latest_visit", "every_visit"):
        return at
    try:
        return date.fromisoformat(str(at).removesuffix(" 00:00:00"))
    except ValueError:
        raise MlrlError(f"at={at!r} must be 'latest_visit', 'every_visit' or a date such as 2024-12-31.") from None


def _end_of(day: date, task: Task, records: Records) -> Array:
    if not task.at_any_time:
        raise MlrlError(f"A model of task={task.name} gives a risk at the end of a visit, so at={day} has no use.")
    if not records.metadata.dated:
        raise MlrlError(f"at={day} needs dates, which this data lacks.")
    return end_of_day(np.array(day, "M8[s]"))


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
    end = records.metadata.end
    if end and (day_of(records.visits.discharged) > np.datetime64(end)).any():
        raise MlrlError(f"data.end={end} ends follow-up, but scoring reads later visits too. Leave it out.")
