"""Each task's samples and labels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.follow_up import Outcome, end_of_data
from mlrl.cohort.forecasts import earliest_later_admission, next_among, obstacles, visit_offsets
from mlrl.cohort.labels import last_visit_by, read_labels
from mlrl.cohort.tasks import Task, check_answerable
from mlrl.sources.column import BLANK
from mlrl.sources.records import Facts, Records, Rows
from mlrl.sources.settings import SourceSettings
from mlrl.sources.times import DAY, NO_TIME, day_of, days_between


@dataclass(frozen=True)
class Samples(Rows):
    last: Array  # the last row of Visits that the sample reads
    label: Array
    closes: Array  # when the label became known; NaT where that cannot be said


def make_samples(records: Records, task: Task, source: SourceSettings, tally: Facts) -> Samples:
    """The task's samples in visit order. What is left out is counted in `tally`."""
    check_answerable(records, task)
    if task.name == "labels":
        return _labels(records, task, source, tally)
    if not records.patients.dead.any():
        unused = ", ".join(records.facts.unused_columns)
        tally.notes.append(
            "Found no deaths in this data, so every stay counts as survived."
            + (
                f" If one of its unused columns ({unused}) marks them, name it with data.columns.died."
                if unused
                else ""
            )
        )
    return RULES[task.name](records, task, tally)


def apply_exclusions(tally: Facts, keep: Array, exclusions: Iterable[tuple[str, Array]]) -> Array:
    """What is left of the mask `keep`. Each dropped row is counted under the first reason that applies."""
    for reason, applies in exclusions:
        tally.exclude(reason, keep & applies)
        keep = keep & ~applies
    return keep


def _forecasts(records: Records, task: Task, tally: Facts) -> Array:
    exclusions = ((obstacle.counted_as, obstacle.applies) for obstacle in obstacles(records, task))
    return apply_exclusions(tally, np.ones(len(records.visits), bool), exclusions)


def _within_data(
    records: Records, task: Task, tally: Facts, outcome: Outcome, keep: Array, label: Array, closes: Array
) -> Samples:
    """The forecasts in the mask `keep`, less those whose window outlasts the data, whatever their label."""
    end = end_of_data(records, outcome, tally)
    too_late = f"forecasts whose window runs past the end of the data, {end}"
    keep = apply_exclusions(tally, keep, [(too_late, day_of(closes) > end)])
    if task.min_age:
        tally.note("forecasts at an unknown age, taken to be adults'", keep & np.isnan(records.visits.age))
    return Samples(np.flatnonzero(keep), label[keep], closes[keep])


def _mortality(records: Records, task: Task, tally: Facts) -> Samples:
    closes = records.visits.discharged + (task.days or 0) * DAY
    label = day_of(records.patients.death)[records.visits.patient] <= day_of(closes)
    return _within_data(records, task, tally, "death", _forecasts(records, task, tally), label, closes)


def _readmission(records: Records, task: Task, tally: Facts) -> Samples:
    visits, days = records.visits, task.days or 0
    counts = visits.inpatient & ~(visits.planned & task.unplanned)
    gap = days_between(visits.discharged, earliest_later_admission(visits, counts))
    label = gap <= days if records.facts.dated else visits.readmitted
    closes = visits.discharged + days * DAY
    return _within_data(records, task, tally, "admission", _forecasts(records, task, tally), label, closes)


def _next_visit_mortality(records: Records, task: Task, tally: Facts) -> Samples:
    visits = records.visits
    following = next_among(visits, visits.inpatient)
    exclusions = {
        "discharges with no next stay": following == BLANK,
        "discharges whose next stay has not ended": (records.open_stays & ~visits.died)[following],
        "discharges whose next stay may or may not have been fatal": unknown_endings(records)[following],
    }
    keep = apply_exclusions(tally, _forecasts(records, task, tally), exclusions.items())
    closes = np.fmax(visits.discharged, visits.admitted)[following]
    return _within_data(records, task, tally, "death_in_hospital", keep, visits.died[following], closes)


def unknown_endings(records: Records) -> Array:
    """A mask of the stays that are still going on, or that a death could have ended for all that the records say."""
    visits = records.visits
    unmarked = visits.misdated & ~visits.survived & records.patients.dead[visits.patient]
    return (records.open_stays | unmarked) & ~visits.died


def _stated_end(records: Records, tally: Facts) -> np.datetime64:
    """For tasks whose labels do not depend on follow-up, so that only data.end cuts them short."""
    end = end_of_data(records, None, tally)
    return end if records.facts.end else NO_TIME


def _mortality_paper(records: Records, task: Task, tally: Facts) -> Samples:
    patients, offsets, end = records.patients, visit_offsets(records), _stated_end(records, tally)
    last = offsets[1:] - 1
    exclusions = {
        "patients with fewer than two visits": np.diff(offsets) < 2,
        f"patients with a visit past the end of the data, {end}": day_of(records.visits.discharged[last]) > end,
    }
    keep = apply_exclusions(tally, np.ones(len(patients), bool), exclusions.items())
    died = patients.dead & ~(day_of(patients.death) > end)
    return Samples(last[keep], died[keep], np.full(keep.sum(), NO_TIME))


def _labels(records: Records, task: Task, source: SourceSettings, tally: Facts) -> Samples:
    patient, time, label = read_labels(records, task, source, tally)
    last, end = last_visit_by(records.visits, patient, time), _stated_end(records, tally)
    closes = time + task.days * DAY if task.days else np.full(len(time), NO_TIME)
    exclusions = {
        "labels with no visit ended by their time": last == BLANK,
        f"labels whose window runs past the end of the data, {end}": day_of(np.fmax(time, closes)) > end,
    }
    keep = apply_exclusions(tally, np.ones(len(time), bool), exclusions.items())
    return Samples(last[keep], label[keep], closes[keep])


RULES: dict[str, Callable[[Records, Task, Facts], Samples]] = {
    "mortality": _mortality,
    "readmission": _readmission,
    "next_visit_mortality": _next_visit_mortality,
    "mortality_paper": _mortality_paper,
}
