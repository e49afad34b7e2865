"""The one place where a source's rows are checked, ordered and joined into Records."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mlrl.arrays import Array, inverse_of, latest_by
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK, Column, id_order, loose_ids
from mlrl.sources.features import CodeReaders, Parts, choose_features, join_codes
from mlrl.sources.reconcile import reconcile
from mlrl.sources.records import Facts, Patients, Records, TimedCodes, Visits
from mlrl.sources.settings import SourceSettings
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
    settings: SourceSettings,
    patients: Patients,
    visits: Visits,
    readers: CodeReaders,
    facts: Facts,
    empty: Collection[str] = (),
) -> Records:
    """Records from a source's patients and visits, in any order.

    `readers` gives, for each feature that the source can hold, its codes by row of `visits`. Only those that
    data.features asks for are run. `empty` names the features among them that this data is known not to have.
    """
    _apply_declarations(settings, facts)
    source_rows = len(visits)
    facts.exclude("visits of a patient who is not in the patient table", visits.patient == BLANK)
    rows = np.flatnonzero(visits.patient != BLANK)
    patients, visits = reconcile(patients, visits.take(rows), facts)
    placed = np.flatnonzero(~np.isnat(visits.admitted) | (not facts.dated))
    facts.exclude("visits with no date", np.isnat(visits.admitted) & facts.dated)
    rows, visits = rows[placed], visits.take(placed)
    if not len(visits):
        reasons = "".join(f" Left out: {count:,} {reason}." for reason, count in facts.excluded.items())
        raise MlrlError(f"data={settings.name} holds no visit.{reasons} Check data.path.")

    patient_order = id_order(patients.id)
    patients = replace(patients, sex=plain_sex(patients.sex)).take(patient_order)
    visits = replace(visits, patient=inverse_of(patient_order)[visits.patient])
    age = np.where(np.isnan(visits.age), whole_years(patients.birth[visits.patient], visits.admitted), visits.age)
    visits = replace(visits, age=np.clip(age, 0, OLDEST_AGE))

    chosen = choose_features(settings, readers, empty, patients, visits, facts)
    parts = {feature: readers[feature]() if feature in readers else [] for feature in chosen}
    parts = _renumbered(parts, rows, source_rows)
    visits = _with_instants_extended(visits, parts)
    order = _time_order(visits)
    parts = _renumbered(parts, order, len(visits))
    visits, codes = join_codes(settings, parts, patients, visits.take(order), facts)
    if settings.icd_map and not facts.icd10_mapped:
        raise MlrlError("data.icd_map is set, but no ICD diagnoses are read from this data. Leave it out.")
    _note_doubts(settings, patients, visits, facts)
    return Records(patients, visits, codes, facts)


def _apply_declarations(settings: SourceSettings, facts: Facts) -> None:
    """What the user states about the dates replaces what the source knows."""
    for key in ("end", "shifted_dates", "follow_up_days"):
        stated = getattr(settings, key)
        if stated is not None and not facts.dated:
            raise MlrlError(f"data.{key} needs dates, and data={settings.name} has none. Leave it out.")
        if stated is not None:
            setattr(facts, key, stated)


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
    for part in (part for group in parts.values() for part in group if isinstance(part, TimedCodes)):
        events = part.take((part.visit != BLANK) & instant[part.visit])
        events = events.take(day_of(events.time) == day_of(visits.admitted)[events.visit])
        discharged = np.fmax(discharged, latest_by(events.visit, events.time, len(visits)))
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


def _note_doubts(settings: SourceSettings, patients: Patients, visits: Visits, facts: Facts) -> None:
    if settings.shifted_dates is None and not facts.shifted_dates and np.mean(visits.admitted > far_future()) > 0.5:
        facts.notes.append(
            "Most dates lie in the future. If each patient's were shifted, set data.shifted_dates=true and "
            "data.follow_up_days."
        )
    twins = len(patients) - pc.count_distinct(loose_ids(patients.id)).as_py()
    if twins:
        facts.notes.append(
            f"{twins:,} patient ids differ from another only in leading zeros or capitals. They are read as different "
            "people, so spell them alike if they are not."
        )
