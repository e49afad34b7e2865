"""Joining the codes of all features into Events, each with the time at which it became known."""

from dataclasses import replace

import numpy as np

from mlrl.arrays import Array, run_starts
from mlrl.sources.codes import UNREADABLE_CODE, Codes, number_codes, text_codes
from mlrl.sources.column import BLANK, Column
from mlrl.sources.endings import marks_death
from mlrl.sources.features import Parts
from mlrl.sources.placement import Placement
from mlrl.sources.principal import PRINCIPAL
from mlrl.sources.reconcile import FEW_ROWS
from mlrl.sources.records import DAYS_SINCE_LAST_VISIT, DESTINATION, LENGTH_OF_STAY, Metadata, Patients, Visits
from mlrl.sources.rows import Events
from mlrl.sources.times import NO_TIME, days_between


def join_events(parts: Parts, patients: Patients, placement: Placement, metadata: Metadata) -> tuple[Visits, Events]:
    """The visits with their `unread_codes`, and the events of all `parts`."""
    visits, joined = placement.visits, []
    for feature, read in parts.items():
        if feature in ("demographics", "encounter"):
            read = _without_death_marks(read, patients, visits, metadata)
        if feature == "encounter" and metadata.dated:
            read += _from_dates(visits)
        if feature == "demographics":
            read += _age_and_sex(patients, visits)
        if any(isinstance(part.principal, np.ndarray) for part in read):
            metadata.fields.add(PRINCIPAL)
        joined += [_events(feature, part, placement) for part in read]
    return _without_unreadable_codes(Events.concatenate(joined), visits, placement.ended)


def _events(feature: str, part: Codes, placement: Placement) -> Events:
    visit, time = placement.of_codes(feature, part)
    patient = placement.visits.patient.astype(np.int32)[visit]
    if part.patient is not None:
        patient = np.where(visit == BLANK, part.patient, patient)
    unit = Column.constant(None, len(part)) if part.unit is None else part.unit
    visit = visit.astype(np.int32, copy=False)
    features = Column.constant(feature, len(part))
    return Events(patient, visit, time, features, part.code, part.value, unit, part.principal)


def _without_unreadable_codes(events: Events, visits: Visits, ended: Array) -> tuple[Visits, Events]:
    """Cells that are no code leave the events, and their visit keeps their number."""
    unreadable = events.code.among([UNREADABLE_CODE])
    if unreadable.any():
        cells = events.take(unreadable)
        late = (cells.visit == BLANK) | (cells.time > ended[cells.visit])
        visits = replace(visits, unread_codes=np.bincount(cells.visit[~late], minlength=len(visits)))
        events = events.take(~unreadable)
    return visits, replace(events, code=events.code.map(lambda code: None if code == UNREADABLE_CODE else code))


def _without_death_marks(parts: list[Codes], patients: Patients, visits: Visits, metadata: Metadata) -> list[Codes]:
    """A fatal stay's destination gives its outcome away however it is spelled, and so does a word for death."""
    marked, kept = np.zeros(len(visits), bool), []
    for part in parts:
        value = part.code.map(lambda code: code.partition(":")[2])
        mark = marks_death(value) | (part.code.matches(f"^{DESTINATION}:") & visits.died[part.visit])
        in_visit = part.take(mark & (part.visit != BLANK))
        marked[in_visit.visit] = True
        _check_no_vital_status(in_visit.take(~visits.died[in_visit.visit]), patients, visits, metadata)
        kept.append(part.take(~mark))
    metadata.exclude("tokens that mark a death", marked)
    return kept


def _check_no_vital_status(marks: Codes, patients: Patients, visits: Visits, metadata: Metadata) -> None:
    """`marks` say 'dead' in visits that were survived. If they foretell deaths, so does the lack of 'alive' there."""
    patient = np.unique(visits.patient[marks.visit])
    if len(patient) > FEW_ROWS and (patients.dead[patient].mean() > 0.5 or not patients.dead.any()):
        field = marks.code[np.arange(1)].text()[0].as_py().partition(":")[0]
        if field != DESTINATION:
            metadata.untrainable.append(
                f"{field} calls {len(patient):,} patients dead in visits that are not marked as fatal, so it gives "
                "their outcome away. Take it out of the inputs."
            )


def _age_and_sex(patients: Patients, visits: Visits) -> list[Codes]:
    rows = np.arange(len(visits), dtype=np.int32)
    known = patients.sex.filled[visits.patient]
    age, sex = (
        number_codes("age", rows, visits.age),
        text_codes("sex", rows[known], patients.sex[visits.patient[known]]),
    )
    return [replace(age, from_start=True), replace(sex, from_start=True)]


def _from_dates(visits: Visits) -> list[Codes]:
    rows = np.arange(len(visits), dtype=np.int32)
    admitted, discharged = (np.where(visits.misdated, NO_TIME, times) for times in (visits.admitted, visits.discharged))
    gap = np.where(run_starts(visits.patient), np.nan, days_between(np.roll(discharged, 1), admitted))
    outpatient = rows[~visits.inpatient]
    return [
        number_codes(LENGTH_OF_STAY, rows, days_between(admitted, discharged)),
        number_codes(DAYS_SINCE_LAST_VISIT, rows, np.maximum(gap, 0)),
        text_codes("setting", outpatient, Column.constant("outpatient", len(outpatient))),
    ]
