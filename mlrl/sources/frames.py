"""Records from a frame of visits, one of events and perhaps one of patients: the way in for outside code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
import pandas as pd

from mlrl.arrays import Array
from mlrl.errors import MlrlError, Settings
from mlrl.sources.assemble import assemble
from mlrl.sources.codes import Codes, field_in_unit, field_of, text_codes
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import parse_dates
from mlrl.sources.records import DESTINATION, Metadata, Records
from mlrl.sources.scan import Table, scan
from mlrl.sources.settings import Feature
from mlrl.sources.source import Source
from mlrl.sources.table import read_diagnoses, read_visits
from mlrl.sources.table_columns import EVENT_FIELDS, OPTIONAL, REQUIRED, TableLayout

PATIENT_ROLES = ("birth_date", "sex", "death_date")
EVENT_ROLES = ("feature", "time", "value", "unit", "icd_version")


def read_frames(
    visit_frame: pd.DataFrame,
    event_frame: pd.DataFrame,
    patient_frame: pd.DataFrame | None,
    source: Settings | None,
    keys: Mapping[str, Any],
) -> Records:
    """See `Records.from_frames`."""
    if unsupported := keys.keys() & {"columns", "visit_ids_per_patient", "path"}:
        raise MlrlError(f"Records.from_frames takes no {min(unsupported)}. Give its columns, and distinct visit ids.")
    if of_the_model := keys.keys() & {"code_level", "icd_map"}:
        raise MlrlError(
            f"Records keep their full codes. Give data.{min(of_the_model)} where a model is trained or used."
        )
    visit_frame, event_frame, patient_frame = _in_one_time_zone([visit_frame, event_frame, patient_frame])
    shared = source.model_dump(include=set(Source.model_fields)) if source else {"name": "frames", "features": "all"}
    settings = TableLayout.parse({**shared, **keys}, "data")
    table = _scan("visits", visit_frame, REQUIRED, [role for role in OPTIONAL if role != "icd_version"])
    events = _scan("events", event_frame, ["visit_id", "code"], EVENT_ROLES)
    metadata = Metadata(unused_columns=[*table.unused, *events.unused])
    if patient_frame is not None:
        table = _with_patients(table, _scan("patients", patient_frame, ["patient_id"], PATIENT_ROLES), metadata)
    patients, visits, visit_of_row = read_visits(table, settings, metadata)

    feature = _features(events)
    visit = events["visit_id"].ids(optional=True).ids_in(visits.id)
    if (visit == BLANK).all():
        events["visit_id"].refuse(
            visit == BLANK, "is no visit_id of visits, and nor is any other. Spell the ids alike."
        )
    (time,) = parse_dates([events["time"]], settings, metadata)

    def read(name: str) -> list[Codes]:
        rows = np.flatnonzero(feature.among([name]))
        parts = _codes(name, events.where(rows), settings, metadata)
        parts = [replace(part, visit=visit[rows[part.visit]], time=time[rows[part.visit]]) for part in parts]
        return [*parts, text_codes(DESTINATION, visit_of_row, table[DESTINATION])] if name == "encounter" else parts

    # Every feature has its place, so that one patient who has no drugs can be scored by a model that reads them.
    readers: dict[str, Callable[[], list[Codes]]] = {name: partial(read, name) for name in get_args(Feature)}
    empty = readers.keys() - set(feature.values.to_pylist())
    return assemble(settings, patients, visits, readers, metadata, empty)


def _in_one_time_zone(frames: list[Any]) -> list[Any]:
    """Times are read by their clock, so those that know their zone are first brought to that of the first."""
    zone, converted = None, []
    for frame in frames:
        if isinstance(frame, pd.DataFrame):
            frame = frame.copy(deep=False)
            for name in frame.select_dtypes("datetimetz"):
                zone = zone or frame[name].dt.tz
                frame[name] = frame[name].dt.tz_convert(zone)
        converted.append(frame)
    return converted


def _scan(name: str, frame: pd.DataFrame, required: list[str], optional: Sequence[str]) -> Table:
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise MlrlError(f"{name} must be a pandas DataFrame with at least one row.")
    return scan(frame, required, optional, remedy=f"It is the frame of {name}.")


def _with_patients(visits: Table, patients: Table, metadata: Metadata) -> Table:
    """The visits of the known patients, with those patients' columns."""
    if twice := [role for role in PATIENT_ROLES if role in visits and role in patients]:
        raise MlrlError(f"Both visits and patients have a column {twice[0]}. Keep one.")
    patients, copies = patients.without_repeats("patient_id")
    patient = visits["patient_id"].ids().ids_in(patients["patient_id"].ids().text())
    metadata.unused_columns += patients.unused
    metadata.exclude("repeated rows of a patient", copies)
    metadata.exclude("visits of a patient who is not in the patient table", patient == BLANK)
    metadata.exclude("patients with no visit", ~np.isin(np.arange(len(patients)), patient))
    known = visits.where(patient != BLANK)
    if not len(known):
        raise MlrlError("No patient_id of visits is in patients. Spell the ids alike in both.")
    return replace(known, columns=known.columns | patients.where(patient[patient != BLANK]).columns)


def _features(events: Table) -> Column:
    if "feature" not in events:
        return Column.constant("diagnoses", len(events))
    feature = events["feature"].map(str.lower)
    feature.check(~feature.among(get_args(Feature)), f"is no feature. Use {', '.join(get_args(Feature))}.")
    return feature


def _codes(feature: str, events: Table, settings: TableLayout, metadata: Metadata) -> list[Codes]:
    """The codes of one feature's events. Their `visit` is, for now, their row in `events`."""
    rows = np.arange(len(events), dtype=np.int32)
    if feature in ("demographics", "encounter"):
        return _fields(events, rows, metadata)
    events["value"].check(
        events["value"].filled, f"is a value, and {feature} have none. List such rows under the feature encounter."
    )
    if feature == "diagnoses":
        return [read_diagnoses(events, ["code"], rows, settings, metadata)]
    return [text_codes(EVENT_FIELDS[feature], rows, events["code"])]


def _fields(events: Table, rows: Array, metadata: Metadata) -> list[Codes]:
    """Events whose `code` names a field, such as weight or ward, and whose `value` is a number or a text."""
    field, value = events["code"].map(field_of), events["value"]
    pairs = pd.DataFrame({"field": field.rows, "unit": events["unit"].rows}).drop_duplicates().index.to_numpy()
    for name, unit in zip(field[pairs].text().to_pylist(), events["unit"][pairs].text().to_pylist(), strict=True):
        metadata.fields.add(field_in_unit(name or "", unit))
    number = value.numbers().astype(np.float32)
    is_number = ~np.isnan(number)
    parts = [Codes(rows[is_number], field[is_number], number[is_number], unit=events["unit"][is_number])]
    is_text = value.filled & field.filled & ~is_number
    for name in field[is_text].text().unique().to_pylist():
        chosen = is_text & field.among([name])
        parts.append(text_codes(name, rows[chosen], value[chosen]))
    return parts
