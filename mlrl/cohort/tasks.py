"""The tasks: which visits a prediction is made at, and what its label is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from mlrl.arrays import Array, offsets_of, run_starts
from mlrl.errors import MlrlError, Settings
from mlrl.sources.column import BLANK
from mlrl.sources.dates import DAY, NO_TIME, SECOND, day_of, parse_dates, whole_years
from mlrl.sources.records import Facts, Records, Rows, Visits
from mlrl.sources.scan import scan
from mlrl.sources.settings import SourceSettings, UserPath

FLAGGED_READMISSION_DAYS = 30


class Task(Settings):
    name: Literal["mortality", "readmission", "next_visit_mortality", "labels", "mortality_paper"]
    days: int | None = Field(default=None, gt=0, le=36_500)
    min_age: NonNegativeInt = 18
    unplanned: bool = False
    path: UserPath | None = None

    @property
    def is_forecast(self) -> bool:
        return self.name not in ("labels", "mortality_paper")

    @property
    def covers_every_discharge(self) -> bool:
        return self.name in ("mortality", "readmission")

    def in_words(self) -> str:
        return {
            "mortality": f"At each inpatient discharge, the risk of death within {self.days} days.",
            "readmission": f"At each inpatient discharge, the risk of {'an unplanned' if self.unplanned else 'an'} "
            f"inpatient admission within {self.days} days.",
            "next_visit_mortality": "At each inpatient discharge, the risk of death in the next stay, if readmitted.",
            "labels": "The outcome in the label file, from the visits that had ended by each label's time.",
            "mortality_paper": "Any recorded death of a patient with two or more visits, from all of them. "
            "This is no forecast: it reads the codes of the fatal stay.",
        }[self.name]


@dataclass(frozen=True)
class Samples(Rows):
    last: Array  # the last row of Visits that the sample reads
    label: Array
    closes: Array  # when the label became known; NaT where that cannot be said


def make_samples(records: Records, task: Task, source: SourceSettings, tally: Facts) -> Samples:
    """The task's samples in visit order. What is left out is counted in `tally`."""
    if reason := refusal(records.facts, task):
        answerable = [name for name in RULES if not refusal(records.facts, Task.parse({"name": name, "days": 30}))]
        raise MlrlError(f"task={task.name} {reason}. This data can answer: {', '.join(answerable or ['none'])}.")
    if task.name == "labels":
        return _labels(records, task, source, tally)
    return RULES[task.name](records, task, tally)


def refusal(facts: Facts, task: Task) -> str | None:
    if task.covers_every_discharge and task.days is None:
        return "needs task.days"
    if task.name == "mortality" and not facts.has_death_dates:
        return "needs dates of death, which this data lacks"
    if task.name == "mortality" and facts.follow_up_days and (task.days or 0) > facts.follow_up_days:
        return (
            f"with task.days={task.days} looks past the {facts.follow_up_days} days for which this data follows deaths"
        )
    if task.name in ("next_visit_mortality", "mortality_paper") and not facts.has_fatal_visits:
        return "needs deaths, which this data does not record"
    if task.name == "readmission" and not facts.dated and task.days != FLAGGED_READMISSION_DAYS:
        return (
            f"with task.days={task.days} needs dates; this data flags only {FLAGGED_READMISSION_DAYS}-day readmission"
        )
    if task.unplanned and not facts.has_planned:
        return "with task.unplanned=true needs to know which admissions were planned, which this data does not say"
    if task.name == "labels" and not facts.dated:
        return "needs dates, which this data lacks"
    return None


def visit_offsets(records: Records) -> Array:
    """Patient p has the visits from offsets[p] up to offsets[p + 1]."""
    return offsets_of(np.bincount(records.visits.patient, minlength=len(records.patients)))


def next_among(visits: Visits, eligible: Array) -> Array:
    """For each visit, the row of the same patient's next eligible visit, or BLANK."""
    rows = np.append(np.flatnonzero(eligible), BLANK)
    following = rows[np.cumsum(eligible)]
    return np.where(visits.patient[following] == visits.patient, following, BLANK)


def _earliest_later_admission(visits: Visits, eligible: Array) -> Array:
    """Visits are in discharge order, so the next one need not be the first admitted."""
    by_time = np.argsort(visits.admitted, kind="stable")
    rank = np.empty(len(visits), np.int64)
    rank[by_time] = np.arange(len(visits))
    # Offsetting each patient's ranks lets one running minimum serve all patients.
    offset = visits.patient.astype(np.int64) * (len(visits) + 1)
    from_here = np.minimum.accumulate((np.where(eligible, rank, len(visits)) + offset)[::-1])[::-1] - offset
    later = np.where(np.roll(run_starts(visits.patient), -1), len(visits), np.roll(from_here, -1))
    return np.append(visits.admitted[by_time], NO_TIME)[later]


def _sift(tally: Facts, keep: Array, reasons: dict[str, Array]) -> Array:
    """Each dropped visit is counted under the first reason that applies."""
    for reason, applies in reasons.items():
        tally.exclude(reason, keep & applies)
        keep = keep & ~applies
    return keep


def _forecasts(records: Records, task: Task, tally: Facts) -> Array:
    visits, patients = records.visits, records.patients
    deaths_so_far = offsets_of(visits.died)
    reasons = {
        "outpatient visits, which are read but not forecast from": ~visits.inpatient,
        "visits at or after a fatal one": deaths_so_far[1:] > deaths_so_far[visit_offsets(records)[visits.patient]],
        "stays with no discharge": np.isnat(visits.discharged) & records.facts.dated,
        "visits that end after the recorded death": day_of(visits.discharged) > day_of(patients.death)[visits.patient],
        "discharges that are transfers": _earliest_later_admission(visits, visits.inpatient) <= visits.discharged,
        f"visits under the age of {task.min_age}": whole_years(patients.birth[visits.patient], visits.admitted)
        < task.min_age,
    }
    return _sift(tally, np.ones(len(visits), bool), reasons)


def _within_data(records: Records, tally: Facts, keep: Array, label: Array, closes: Array, *covered: Array) -> Samples:
    """Drop forecasts whose window outlasts the data, whatever their label. `covered` are more of its dates."""
    facts, visits = records.facts, records.visits
    latest = np.fmax.reduce(np.concatenate([visits.admitted, visits.discharged, *covered]))
    end = np.datetime64(facts.end) if facts.end else NO_TIME if facts.shifted_dates else day_of(latest)
    keep = _sift(tally, keep, {f"forecasts whose window runs past the end of the data, {end}": day_of(closes) > end})
    return Samples(np.flatnonzero(keep), label[keep], closes[keep])


def _mortality(records: Records, task: Task, tally: Facts) -> Samples:
    closes = records.visits.discharged + (task.days or 0) * DAY
    label = day_of(records.patients.death)[records.visits.patient] <= day_of(closes)
    return _within_data(records, tally, _forecasts(records, task, tally), label, closes, records.patients.death)


def _readmission(records: Records, task: Task, tally: Facts) -> Samples:
    visits = records.visits
    closes = visits.discharged + (task.days or 0) * DAY
    counts = visits.inpatient & ~(visits.planned & task.unplanned)
    label = _earliest_later_admission(visits, counts) <= closes if records.facts.dated else visits.readmitted
    return _within_data(records, tally, _forecasts(records, task, tally), label, closes)


def _next_visit_mortality(records: Records, task: Task, tally: Facts) -> Samples:
    visits = records.visits
    following = next_among(visits, visits.inpatient)
    unfinished = np.isnat(visits.discharged) & ~visits.died & records.facts.dated
    reasons = {
        "discharges with no next stay": following == BLANK,
        "discharges whose next stay has not ended": unfinished[following],
    }
    keep = _sift(tally, _forecasts(records, task, tally), reasons)
    return _within_data(
        records, tally, keep, visits.died[following], np.fmax(visits.discharged, visits.admitted)[following]
    )


def _mortality_paper(records: Records, task: Task, tally: Facts) -> Samples:
    offsets = visit_offsets(records)
    keep = np.diff(offsets) >= 2
    tally.exclude("patients with fewer than two visits", ~keep)
    died = ~np.isnat(records.patients.death) | (np.diff(offsets_of(records.visits.died)[offsets]) > 0)
    return Samples(offsets[1:][keep] - 1, died[keep], np.full(keep.sum(), NO_TIME))


def _labels(records: Records, task: Task, source: SourceSettings, tally: Facts) -> Samples:
    if task.path is None or not task.path.exists():
        raise MlrlError(f"task.path={task.path} does not exist. Give a file of patient_id, time and label.")
    files = sorted(task.path.rglob("*.parquet")) if task.path.is_dir() else []
    columns = [("patient_id", "subject_id", "patient"), ("time", "prediction_time"), ("label", "boolean_value")]
    table = scan(files or task.path, columns, encoding=source.encoding)
    (time,) = parse_dates([table["time"]], source.day_first)
    table["time"].check(np.isnat(time), "is no time. Fill it in or remove the row.")
    table["label"].check(~table["label"].filled, "is no label. Fill it in or remove the row.")
    patient, label = table["patient_id"].ids().positions_in(records.patients.id), table["label"].flags()
    order = np.lexsort((label, time, patient))
    patient, time, label = patient[order], time[order], label[order]
    repeated = ~run_starts(patient) & ~run_starts(time) & (patient != BLANK)
    table["patient_id"][order].check(repeated & run_starts(label), "has two different labels at one time. Keep one.")

    visits = records.visits
    ended = np.flatnonzero(~np.isnat(visits.discharged))
    discharged, known = np.fmax(visits.discharged, visits.admitted)[ended], time
    if (discharged == day_of(discharged)).all():  # with dates alone, a stay may have ended after that day's label
        known = np.where(time == day_of(time), time, day_of(time + SECOND) - SECOND)
    moments, rank = np.unique(np.concatenate([discharged, known]), return_inverse=True)
    keys = np.concatenate([visits.patient[ended], patient]).astype(np.int64) * len(moments) + rank
    last = np.append(ended, BLANK)[np.searchsorted(keys[: len(ended)], keys[len(ended) :], "right") - 1]
    closes = time + task.days * DAY if task.days else np.full(len(time), NO_TIME)
    reasons = {
        "labels of a patient who is not in the data": patient == BLANK,
        "repeated labels": repeated,
        "labels with no visit ended by their time": (last == BLANK) | (visits.patient[last] != patient),
    }
    keep = _sift(tally, np.ones(len(time), bool), reasons)
    return Samples(last[keep], label[keep], closes[keep])


RULES: dict[str, Callable[[Records, Task, Facts], Samples]] = {
    "mortality": _mortality,
    "readmission": _readmission,
    "next_visit_mortality": _next_visit_mortality,
    "mortality_paper": _mortality_paper,
}
