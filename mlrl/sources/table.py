"""One table of the user's: a row per code, or a row per visit with several code columns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.errors import MlrlError
from mlrl.registry import SOURCES
from mlrl.sources import icd
from mlrl.sources.assemble import assemble, plain_sex
from mlrl.sources.codes import Codes, mixed_codes, text_codes
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import parse_dates
from mlrl.sources.endings import Ending, ending_in_ub04, ending_in_words
from mlrl.sources.records import DESTINATION, Metadata, Patients, Records, Visits, make_patients, make_visits
from mlrl.sources.scan import Table
from mlrl.sources.table_columns import EVENT_FIELDS, OPTIONAL, REQUIRED, TableLayout, scan_columns
from mlrl.sources.times import NO_TIME, day_of


@SOURCES.register("table")
class TableSource(TableLayout):
    def read(self) -> Records:
        return read_table(self)


def read_table(settings: TableLayout, frame: pd.DataFrame | None = None) -> Records:
    """The records in `frame`, or else in the file at data.path."""
    table, code_headings = scan_columns(settings, frame)
    metadata = Metadata(unused_columns=list(table.unused))
    patients, visits, visit = read_visits(table, settings, metadata)
    destination = table[settings.heading(DESTINATION)]

    def events(feature: str) -> list[Codes]:
        if feature == "labs":
            _check_lab_names(table, settings.headings(feature), metadata)
        return [text_codes(EVENT_FIELDS[feature], visit, table[name]) for name in settings.headings(feature)]

    def own_fields(feature: str) -> list[Codes]:
        names = [name for name in settings.headings(feature) if name in table]
        parts = [codes for name in names for codes in mixed_codes(name, visit, table[name], metadata)]
        return [*parts, text_codes(DESTINATION, visit, destination)] if feature == "encounter" else parts

    readers: dict[str, Callable[[], list[Codes]]] = {
        "diagnoses": lambda: [read_diagnoses(table, code_headings, visit, settings, metadata)],
        "encounter": partial(own_fields, "encounter"),
        **{feature: partial(events, feature) for feature in EVENT_FIELDS if settings.headings(feature)},
    }
    if settings.headings("demographics"):
        readers["demographics"] = partial(own_fields, "demographics")
    return assemble(settings, patients, visits, readers, metadata)


def read_visits(table: Table, settings: TableLayout, metadata: Metadata) -> tuple[Patients, Visits, Array]:
    """The table's patients and visits, and the visit of each of its rows."""
    column = {role: table[settings.heading(role)] for role in REQUIRED + OPTIONAL}
    fields = {"birth_date": "age", "sex": "sex", "inpatient": "setting", DESTINATION: DESTINATION}
    metadata.has_planned = bool(column["planned"].filled.any())
    metadata.fields |= {field for role, field in fields.items() if settings.heading(role) in table}
    patient, visit = _group_rows(column["patient_id"].ids(), column["visit_id"].ids(), settings.visit_ids_per_patient)
    dated = {"admitted": visit, "discharged": visit, "birth_date": patient, "death_date": patient}
    times = parse_dates([column[role] for role in dated], settings, metadata)
    admitted, discharged, birth, death = (
        groups.agreed(column[role], time, NO_TIME) for (role, groups), time in zip(dated.items(), times, strict=True)
    )
    sex = plain_sex(column["sex"])
    patients = make_patients(patient.ids(), birth, replace(sex, rows=patient.agreed(sex, sex.rows, BLANK)), death)
    owner = patient.row[visit.first]
    dead_by_discharge = day_of(death[owner]) <= day_of(discharged)
    ending = _ending(column["died"], column[DESTINATION], visit, dead_by_discharge, settings.ub04)
    if settings.ub04 and not column[DESTINATION].filled.any():
        metadata.untrainable.append("data.ub04 is set, but the table has no discharged_to. Name it with data.columns.")
    visits = make_visits(
        visit.ids(),
        owner,
        admitted,
        ending.discharges(discharged),
        died=ending.died,
        survived=ending.survived,
        inpatient=visit.flag(column["inpatient"]) != 0,
        planned=visit.flag(column["planned"]) == 1,
    )
    return patients, visits, visit.row


class _Groups:
    """The rows of each patient or of each visit."""

    def __init__(self, keys: Array, ids: Column, kind: str) -> None:
        self.row, distinct = pd.factorize(keys)
        self.first = np.empty(len(distinct), np.int64)
        self.first[self.row[::-1]] = np.arange(len(keys))[::-1]
        self._ids, self._kind = ids, kind

    def __len__(self) -> int:
        return len(self.first)

    def ids(self) -> pa.StringArray:
        return self._ids[self.first].text()

    def agreed(self, column: Column, values: Array, blank: np.datetime64 | int) -> Array:
        """Each group's value. Its rows may leave the value blank, but may not contradict each other."""
        given = np.flatnonzero(~np.isnat(values) if values.dtype.kind == "M" else values != blank)
        agreed = np.full(len(self), blank, values.dtype)
        agreed[self.row[given]] = values[given]
        clashes = given[agreed[self.row[given]] != values[given]]
        if len(clashes):
            owner = self._ids[clashes[:1]].text()[0].as_py()
            problem = f"contradicts another row of {self._kind} {owner!r}. Give each {self._kind} one value."
            column.refuse(np.isin(np.arange(len(column)), clashes), problem)
        return agreed

    def flag(self, column: Column) -> Array:
        """Each group's flag: 1, 0 or BLANK."""
        if not len(column.values):
            return np.full(len(self), BLANK)
        return self.agreed(column, np.where(column.filled, column.flags(), BLANK), BLANK)


def _group_rows(patient_id: Column, visit_id: Column, visit_ids_per_patient: bool) -> tuple[_Groups, _Groups]:
    patient = _Groups(patient_id.rows, patient_id, "patient")
    keys = visit_id.rows + patient.row * len(visit_id.values) if visit_ids_per_patient else visit_id.rows
    visit = _Groups(keys, visit_id, "visit")
    visit_id.check(
        patient.row[visit.first][visit.row] != patient.row,
        "is a visit id of more than one patient. If each patient's visits are numbered afresh, "
        "set data.visit_ids_per_patient=true.",
    )
    return patient, visit


def _ending(died: Column, destination: Column, visit: _Groups, dead: Array, ub04: bool | None) -> Ending:
    """How each visit ended. `dead` marks the visits whose patient had died by their last day."""
    flag = visit.flag(died)
    if not len(destination.values):
        return Ending(flag == 1, flag == 0, np.zeros(len(visit), bool))
    ending, as_ub04 = ending_in_words(destination), ending_in_ub04(destination)
    if ub04:
        ending |= as_ub04
    elif ub04 is None:
        undecided = (flag == BLANK) & ~dead
        destination.check(
            (as_ub04.died | as_ub04.ongoing) & undecided[visit.row],
            "means died, or still a patient, if these are UB-04 statuses, and nothing else tells how the stay ended. "
            "Set data.ub04=true or false.",
        )
    return ending.by_visit(visit.row, len(visit)).with_flag(flag == 1, flag == 0)


def _check_lab_names(table: Table, headings: list[str], metadata: Metadata) -> None:
    for heading in headings:
        column = table[heading]
        results = column.matches(r"^[<>]?=? ?-?\d*[.,]\d+$") | column.matches(r"^[<>]?=? ?-?(0|[1-9]\d{0,2})$")
        if np.count_nonzero(results) > np.count_nonzero(column.filled) / 2:
            metadata.untrainable.append(
                f"data.columns.labs lists {heading}, which holds numbers. `labs` takes the names of the tests that "
                "were abnormal. List a column of results under data.columns.encounter, which cuts numbers into bins."
            )


def read_diagnoses(table: Table, headings: list[str], visit: Array, settings: TableLayout, metadata: Metadata) -> Codes:
    """The codes under these headings. `visit` gives each row's visit."""
    code = Column.concatenate([table[heading] for heading in headings])
    rows = np.tile(np.arange(len(table), dtype=np.int32), len(headings))
    if len(headings) > 1:  # the unused cells of a wide table are not missing codes
        rows, code = rows[code.filled], code[code.filled]
    if settings.icd_version == "other":
        metadata.exclude("diagnoses rows with a blank code", ~code.filled)
        return text_codes("code", visit[rows], code)
    if any(map(table.holds_integers, headings)) and not settings.pad_codes:
        raise MlrlError(f"{code.origin} {icd.ZEROS_LOST}")
    version = table[settings.heading("icd_version")][rows]
    if settings.icd_version:
        stated = [*version.values.to_pylist(), str(settings.icd_version)]
        version = Column.of(stated, np.where(version.filled, version.rows, len(stated) - 1), version.origin)
    return icd.diagnosis_codes(visit[rows], code, version, settings, metadata)
