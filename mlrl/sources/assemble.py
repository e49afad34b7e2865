"""The one place where a source's rows are checked, ordered and joined into Records."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mlrl.arrays import Array, inverse_of, time_keys
from mlrl.errors import MlrlError
from mlrl.sources.collector import Collector
from mlrl.sources.column import BLANK, Column, id_order, loose_ids
from mlrl.sources.events import join_events
from mlrl.sources.features import CodeReaders, Parts, choose_features
from mlrl.sources.intake import Intake
from mlrl.sources.periods import Periods
from mlrl.sources.placement import Placement
from mlrl.sources.reconcile import reconcile
from mlrl.sources.records import Metadata, Patients, Records, Visits
from mlrl.sources.source import Source
from mlrl.sources.times import far_future, known_at, whole_years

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
    data.features or the task asks for are run. `empty` names those among them that this data is known not to have.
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
    intake = Intake(settings, _new_rows(rows, source_rows), inverse_of(patient_order), visits, metadata)
    collector = Collector(len(patients), visits, metadata)
    parts: Parts = {}
    for feature in chosen:
        usable = (intake.usable(feature, part) for part in (readers[feature]() if feature in readers else []))
        if feature == "measurements":  # which are packed batch by batch, as they can outnumber all else
            for part in usable:
                collector.add(part)
        else:
            parts[feature] = list(usable)

    visits = replace(visits, discharged=intake.discharged)
    order = _time_order(visits)
    placement, new_row = Placement(visits.take(order)), _new_rows(order, len(visits))
    parts = {feature: [replace(part, visit=new_row[part.visit]) for part in parts[feature]] for feature in parts}
    visits, events = join_events(parts, patients, placement, metadata)
    measurements = collector.finish(placement, new_row)
    for feature in chosen:
        if len(measurements) if feature == "measurements" else events.feature.among([feature]).any():
            metadata.features.append(feature)
        elif feature in settings.features_as_read(metadata.conventions):
            metadata.untrainable.append(f"data.features asks for {feature}, but no visit in this data has any.")
    _note_doubts(settings, patients, visits, metadata)
    periods = Periods.of(np.arange(len(patients)), patients.observed_from, patients.observed_until)
    return Records(patients, visits, events, measurements, periods, metadata)


def _new_rows(rows: Array, row_count: int) -> Array:
    """Where each of so many rows stands after `take(rows)`, or BLANK. A spare last element keeps BLANK blank."""
    new_row = np.full(row_count + 1, BLANK, np.int32)
    new_row[rows] = np.arange(len(rows))
    return new_row


def _time_order(visits: Visits) -> Array:
    rows = id_order(visits.id)
    began, ended = visits.admitted.view(np.int64), np.fmax(known_at(visits.discharged), visits.admitted)
    unfinished = np.isnat(visits.discharged) & ~np.isnat(visits.admitted)
    if unfinished.any():  # such a stay follows every visit that begins while it goes on, and precedes the others
        began = time_keys(visits.patient, np.where(unfinished, visits.over_at(), visits.admitted))
        by_start = np.lexsort((unfinished, began))
        so_far = pd.Series(ended[by_start]).groupby(visits.patient[by_start]).cummax().to_numpy()
        ended = np.where(unfinished, so_far[inverse_of(by_start)], ended)
    keys = (unfinished, began, ended.view(np.int64), visits.patient)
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
