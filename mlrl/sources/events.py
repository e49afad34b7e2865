"""Joining the codes of all features into Events, each with the time at which it became known."""

from dataclasses import replace

import numpy as np

from mlrl.arrays import Array, run_starts
from mlrl.sources.codes import UNREADABLE_CODE, Codes, number_codes, text_codes
from mlrl.sources.column import BLANK, Column
from mlrl.sources.endings import marks_death
from mlrl.sources.features import Parts
from mlrl.sources.records import DESTINATION, Events, Metadata, Patients, Visits
from mlrl.sources.source import Source
from mlrl.sources.times import days_between, end_of_day, known_at

BILLED = ("diagnoses", "procedures")  # these are coded when the visit is closed, and their clock times say little


def join_events(
    source: Source, parts: Parts, patients: Patients, visits: Visits, metadata: Metadata
) -> tuple[Visits, Events]:
    """The visits with their `unread_codes`, and the events of all `parts`. `metadata` gets the features found."""
    ended = known_at(visits.discharged)
    joined: list[Events] = []
    for feature, read in parts.items():
        usable = [_in_known_visits(feature, part, metadata) for part in read]
        if feature in ("demographics", "encounter"):
            usable = _without_death_marks(usable, visits, metadata)
        if feature == "encounter" and metadata.dated:
            usable += _from_dates(visits)
        events = [_events(feature, part, _when_known(feature, part, ended), visits) for part in usable]
        if feature == "demographics":
            events += [
                _events(feature, part, visits.admitted[part.visit], visits) for part in _age_and_sex(patients, visits)
            ]
        if any(map(len, events)):
            metadata.features.append(feature)
        elif feature in source.features:
            metadata.untrainable.append(f"data.features asks for {feature}, but no visit in this data has any.")
        joined += events
    return _without_unreadable_codes(_concatenated(joined), visits, ended)


def _in_known_visits(feature: str, part: Codes, metadata: Metadata) -> Codes:
    metadata.exclude(f"{feature} rows with no known visit", part.visit == BLANK)
    keep = (part.visit != BLANK) & part.code.filled
    return part if keep.all() else part.take(keep)


def _when_known(feature: str, part: Codes, ended: Array) -> Array:
    """`ended` is when each visit's end was known. What has no time of its own is known then."""
    visit_end = ended[part.visit]
    if part.time is None:
        return visit_end
    if feature in BILLED:
        after_the_last_day = part.time > end_of_day(ended)[part.visit]
        return np.where(after_the_last_day, end_of_day(part.time), visit_end)
    own = known_at(part.time)
    # An event that is dated only to its visit's last day lies within that visit.
    return np.where(part.time > visit_end, own, np.fmin(own, visit_end))


def _events(feature: str, part: Codes, time: Array, visits: Visits) -> Events:
    visit = part.visit.astype(np.int32, copy=False)
    unit = Column.constant(None, len(part)) if part.unit is None else part.unit
    patient = visits.patient.astype(np.int32)[visit]
    return Events(patient, visit, time, Column.constant(feature, len(part)), part.code, part.value, unit)


def _concatenated(parts: list[Events]) -> Events:
    if len(parts) == 1:
        return parts[0]
    return Events(
        patient=np.concatenate([part.patient for part in parts]),
        visit=np.concatenate([part.visit for part in parts]),
        time=np.concatenate([part.time for part in parts]),
        feature=Column.concatenate([part.feature for part in parts]),
        code=Column.concatenate([part.code for part in parts]),
        value=np.concatenate([part.value for part in parts]),
        unit=Column.concatenate([part.unit for part in parts]),
    )


def _without_unreadable_codes(events: Events, visits: Visits, ended: Array) -> tuple[Visits, Events]:
    """Cells that are no code leave the events, and their visit keeps their number."""
    unreadable = events.code.among([UNREADABLE_CODE])
    if unreadable.any():
        cells = events.take(unreadable)
        late = cells.time > ended[cells.visit]
        visits = replace(visits, unread_codes=np.bincount(cells.visit[~late], minlength=len(visits)))
        events = events.take(~unreadable)
    return visits, replace(events, code=events.code.map(lambda code: None if code == UNREADABLE_CODE else code))


def _without_death_marks(parts: list[Codes], visits: Visits, metadata: Metadata) -> list[Codes]:
    """A fatal stay's destination gives its outcome away however it is spelled, and so does a word for death."""
    marked, kept = np.zeros(len(visits), bool), []
    for part in parts:
        value = part.code.map(lambda code: code.partition(":")[2])
        mark = marks_death(value) | (part.code.matches(f"^{DESTINATION}:") & visits.died[part.visit])
        marked[part.visit[mark]] = True
        kept.append(part.take(~mark))
    metadata.exclude("tokens that mark a death", marked)
    return kept


def _age_and_sex(patients: Patients, visits: Visits) -> list[Codes]:
    rows = np.arange(len(visits), dtype=np.int32)
    known = patients.sex.filled[visits.patient]
    return [number_codes("age", rows, visits.age), text_codes("sex", rows[known], patients.sex[visits.patient[known]])]


def _from_dates(visits: Visits) -> list[Codes]:
    rows = np.arange(len(visits), dtype=np.int32)
    admitted, discharged = (
        np.where(visits.misdated, np.datetime64("NaT"), times) for times in (visits.admitted, visits.discharged)
    )
    gap = np.where(run_starts(visits.patient), np.nan, days_between(np.roll(discharged, 1), admitted))
    outpatient = rows[~visits.inpatient]
    return [
        number_codes("length_of_stay", rows, days_between(admitted, discharged)),
        number_codes("days_since_last_visit", rows, np.maximum(gap, 0)),
        text_codes("setting", outpatient, Column.constant("outpatient", len(outpatient))),
    ]
