"""The one place where a source's rows are checked, ordered and joined into Records."""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mlrl.arrays import Array, inverse_of, latest_by
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK, Column, id_order, loose_ids
from mlrl.sources.events import join_events
from mlrl.sources.features import CodeReaders, Parts, choose_features
from mlrl.sources.reconcile import reconcile
from mlrl.sources.records import Metadata, Patients, Records, Visits
from mlrl.sources.source import Source
from mlrl.sources.times import day_of, far_future, is_date_only, known_at, whole_years

OLDEST_AGE = 90  # de-identified data moves the births of older patients centuries back
SEXES = {
    "f": "female",
    "woman": "female",
    "m": "male",
    "man": "male",
    "u": None,
    "unknown": None,
    "unknown/invalid": None,
}


def plain_sex(column: Column) -> Column:
    return column.map(lambda sex: SEXES.get(sex.lower(), sex.lower()))


def assemble(
    settings: Source,
    patients: Patients,
    visits: Visits,
    readers: CodeReaders,
    metadata: Metadata,
    empty: Collection[str] = (),
) -> Records:
    """Records from a source's patients and visits, in any order.

    `readers` gives, for each feature that the source can hold, its codes by row of `visits`. Only those that
    data.features asks for are run. `empty` names the features among them that this data is known not to have.
    """
    settings.declare(metadata)
    source_rows = len(visits)
    metadata.exclude("visits of a patient who is not in the patient table", visits.patient == BLANK)
    rows = np.flatnonzero(visits.patient != BLANK)
    patients, visits = reconcile(patients, visits.take(rows), metadata)
    placed = np.flatnonzero(~np.isnat(visits.admitted) | (not metadata.dated))
    metadata.exclude("visits with no date", np.isnat(visits.admitted) & metadata.dated)
    rows, visits = rows[placed], visits.take(placed)
    if not len(visits):
        reasons = "".join(f" Left out: {count:,} {reason}." for reason, count in metadata.excluded.items())
        raise MlrlError(f"data={settings.name} holds no visit.{reasons} Check data.path.")

    patient_order = id_order(patients.id)
    patients = replace(patients, sex=plain_sex(patients.sex)).take(patient_order)
    visits = replace(visits, patient=inverse_of(patient_order)[visits.patient])
    age = np.where(np.isnan(visits.age), whole_years(patients.birth[visits.patient], visits.admitted), visits.age)
    visits = replace(visits, age=np.clip(age, 0, OLDEST_AGE))

    chosen = choose_features(settings, readers, empty, patients, visits, metadata)
    parts = {feature: readers[feature]() if feature in readers else [] for feature in chosen}
    parts = _renumbered(parts, rows, source_rows)
    visits = _with_instants_extended(visits, parts)
    order = _time_order(visits)
    parts = _renumbered(parts, order, len(visits))
    visits, events = join_events(settings, parts, patients, visits.take(order), metadata)
    _note_doubts(settings, patients, visits, metadata)
    return Records(patients, visits, events, metadata)


def _renumbered(parts: Parts, rows: Array, row_count: int) -> Parts:
    """The codes by row of `visits.take(rows)`. Those of any other visit get BLANK."""
    new_row = np.full(row_count + 1, BLANK, np.int32)  # the spare last element keeps BLANK blank
    new_row[rows] = np.arange(len(rows))
    return {feature: [replace(part, visit=new_row[part.visit]) for part in parts[feature]] for feature in parts}


def _with_instants_extended(visits: Visits, parts: Parts) -> Visits:
    """A visit that begins and ends at one clock time has no recorded end. It lasts until its last event that day."""
    instant = (visits.discharged == visits.admitted) & ~is_date_only(visits.admitted)
    if not instant.any():
        return visits
    discharged = visits.discharged
    for part in chain.from_iterable(parts.values()):
        if part.time is None:
            continue
        in_instant = (part.visit != BLANK) & instant[part.visit]
        visit, time = part.visit[in_instant], part.time[in_instant]
        same_day = day_of(time) == day_of(visits.admitted)[visit]
        discharged = np.fmax(discharged, latest_by(visit[same_day], time[same_day], len(visits)))
    return replace(visits, discharged=discharged)


def _time_order(visits: Visits) -> Array:
    rows = id_order(visits.id)
    ended = np.fmax(known_at(visits.discharged), visits.admitted)
    unfinished = np.isnat(visits.discharged) & ~np.isnat(visits.admitted)
    if unfinished.any():  # such a stay follows every visit that began before it, and precedes the others
        by_start = np.lexsort((unfinished, visits.admitted))
        so_far = pd.Series(ended[by_start]).groupby(visits.patient[by_start]).cummax().to_numpy()
        ended = np.where(unfinished, so_far[inverse_of(by_start)], ended)
    keys = (unfinished, visits.admitted.view(np.int64), ended.view(np.int64), visits.patient)
    return rows[np.lexsort([key[rows] for key in keys])]


def _note_doubts(settings: Source, patients: Patients, visits: Visits, metadata: Metadata) -> None:
    if settings.shifted_dates is None and not metadata.shifted_dates and np.mean(visits.admitted > far_future()) > 0.5:
        metadata.notes.append(
            "Most dates lie in the future. If each patient's were shifted, set data.shifted_dates=true and "
            "data.follow_up_days."
        )
    twins = len(patients) - pc.count_distinct(loose_ids(patients.id)).as_py()
    if twins:
        metadata.notes.append(
            f"{twins:,} patient ids differ from another only in leading zeros or capitals. They are read as different "
            "people, so spell them alike if they are not."
        )
