"""One table of the user's: a row per code, or a row per visit with several code columns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field, field_validator

from mlrl.arrays import Array
from mlrl.errors import MlrlError
from mlrl.sources import icd
from mlrl.sources.assemble import DEATH_MARKERS, assemble, died_during, make_visits, plain_sex
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import NO_TIME, parse_dates
from mlrl.sources.records import DESTINATION, Codes, Facts, Patients, Records
from mlrl.sources.scan import Table, scan
from mlrl.sources.settings import SourceSettings
from mlrl.sources.tokens import mixed_codes, text_codes

REQUIRED = ["patient_id", "visit_id", "admitted", "discharged"]
OPTIONAL = ["icd_version", "died", "death_date", "birth_date", "sex", "inpatient", "planned", DESTINATION]
EVENT_FIELDS = {"procedures": "procedure", "drugs": "drug", "labs": "abnormal_lab"}
LISTS = ["code", *EVENT_FIELDS, "demographics", "encounter"]


class Settings(SourceSettings):
    columns: dict[str, str | list[str] | None] = Field(default_factory=dict)
    icd_version: Literal[9, 10, "other"] | None = None
    visit_ids_per_patient: bool = False

    @field_validator("columns")
    @classmethod
    def _known_roles(cls, columns: dict[str, str | list[str] | None]) -> dict[str, str | list[str] | None]:
        for role, heading in columns.items():
            if role not in (*REQUIRED, *OPTIONAL, *LISTS) or (isinstance(heading, list) and role not in LISTS):
                raise ValueError(
                    f"{role} is not among {', '.join(REQUIRED + OPTIONAL)} or the lists {', '.join(LISTS)}"
                )
        return columns

    def heading(self, role: str) -> str:
        return str(self.columns.get(role) or role)

    def headings(self, role: str) -> list[str]:
        given = self.columns.get(role) or (["code"] if role == "code" else [])
        return [given] if isinstance(given, str) else given


def read(settings: Settings, frame: pd.DataFrame | None = None) -> Records:
    table = _scan(settings, frame)
    column = {role: table[settings.heading(role)] for role in REQUIRED + OPTIONAL}
    has = {role: settings.heading(role) in table for role in OPTIONAL}
    patient_id, visit_id = column["patient_id"].ids(), column["visit_id"].ids()
    patient = _Groups(patient_id.rows, patient_id, "patient")
    keys = visit_id.rows + patient.row * len(visit_id.values) if settings.visit_ids_per_patient else visit_id.rows
    visit = _Groups(keys, visit_id, "visit")
    visit_id.check(
        patient.row[visit.first][visit.row] != patient.row,
        "is a visit id of more than one patient. If each patient's visits are numbered afresh, "
        "set data.visit_ids_per_patient=true.",
    )
    dated = {"admitted": visit, "discharged": visit, "birth_date": patient, "death_date": patient}
    times = parse_dates([column[role] for role in dated], settings.day_first)
    admitted, discharged, birth, death = (
        groups.agreed(column[role], time, NO_TIME) for (role, groups), time in zip(dated.items(), times, strict=True)
    )
    column["admitted"][visit.first].check(np.isnat(admitted), "is no admission date. Fill it in or remove the visit.")

    def flag(role: str, blank: bool) -> Array | bool:
        if not has[role]:
            return blank
        given = visit.agreed(column[role], np.where(column[role].filled, column[role].flags(), BLANK), BLANK)
        return np.where(given == BLANK, blank, given == 1)

    ended_in_death = np.bincount(visit.row, column[DESTINATION].matches(DEATH_MARKERS)) > 0
    sex = plain_sex(column["sex"])
    patients = Patients(patient.ids(), birth, replace(sex, rows=patient.agreed(sex, sex.rows, BLANK)), death)
    visits = make_visits(
        visit.ids(),
        patient.row[visit.first],
        admitted,
        discharged,
        died=flag("died", False) | ended_in_death,
        inpatient=flag("inpatient", True),
        planned=flag("planned", False),
    )
    marked = has["died"] or bool(ended_in_death.any())
    if not marked:
        visits = replace(visits, died=died_during(visits, death))
    facts = Facts(
        has_death_dates=has["death_date"], has_fatal_visits=marked or has["death_date"], has_planned=has["planned"]
    )

    def events(feature: str) -> list[Codes]:
        return [text_codes(EVENT_FIELDS[feature], visit.row, table[name]) for name in settings.headings(feature)]

    def fields(feature: str) -> list[Codes]:
        parts = [
            codes for name in settings.headings(feature) for codes in mixed_codes(name, visit.row, table[name], facts)
        ]
        return [*parts, text_codes(DESTINATION, visit.row, column[DESTINATION])] if feature == "encounter" else parts

    readers: dict[str, Callable[[], list[Codes]]] = {
        "diagnoses": lambda: [_diagnoses(table, visit.row, settings, facts)],
        "encounter": partial(fields, "encounter"),
        **{feature: partial(events, feature) for feature in EVENT_FIELDS if settings.headings(feature)},
    }
    if settings.headings("demographics"):
        readers["demographics"] = partial(fields, "demographics")
    return assemble(settings, patients, visits, readers, facts)


def _scan(settings: Settings, frame: pd.DataFrame | None) -> Table:
    inputs = [heading for role in LISTS for heading in settings.headings(role)]
    outcomes = {settings.heading(role).casefold() for role in ("died", "death_date", DESTINATION)}
    if leaking := [heading for heading in inputs if heading.casefold() in outcomes]:
        raise MlrlError(f"data.columns lists {leaking[0]} as an input, but it tells how a stay ended. Take it out.")
    # A column that the user has named must be there; one under its default name may be absent.
    named = [role for role in OPTIONAL if settings.heading(role) != role]
    source = settings.existing_path() if frame is None else frame
    table = scan(
        source,
        [*map(settings.heading, REQUIRED + named), *inputs],
        [role for role in OPTIONAL if role not in named],
        encoding=settings.encoding,
        remedy="Name yours with data.columns, as in data.columns.patient_id=MRN.",
    )
    if not len(table):
        raise MlrlError("The table has a header and no rows. Check data.path.")
    return table


def _diagnoses(table: Table, visit: Array, settings: Settings, facts: Facts) -> Codes:
    headings = settings.headings("code")
    code = Column.concatenate([table[heading] for heading in headings])
    rows = np.tile(np.arange(len(table), dtype=np.int32), len(headings))
    if len(headings) > 1:  # the unused cells of a wide table are not missing codes
        rows, code = rows[code.filled], code[code.filled]
    if settings.icd_version == "other":
        facts.exclude("diagnoses rows with a blank code", ~code.filled)
        return text_codes("code", visit[rows], code)
    if any(map(table.holds_integers, headings)) and not settings.pad_codes:
        raise MlrlError(f"{code.origin} {icd.ZEROS_LOST}")
    version = table[settings.heading("icd_version")][rows]
    if settings.icd_version and not version.filled.any():
        version = Column.constant(str(settings.icd_version), len(rows))
    return icd.diagnosis_codes(visit[rows], code, version, settings, facts)


class _Groups:
    """The rows of each patient or of each visit."""

    def __init__(self, keys: Array, ids: Column, kind: str) -> None:
        self.row, distinct = pd.factorize(keys)
        self.first = np.empty(len(distinct), np.int64)
        self.first[self.row[::-1]] = np.arange(len(keys))[::-1]
        self._ids, self._kind = ids, kind

    def ids(self) -> pa.StringArray:
        return self._ids[self.first].text()

    def agreed(self, column: Column, values: Array, blank: np.datetime64 | int) -> Array:
        """Each group's value. Its rows may leave the value blank, but may not contradict each other."""
        given = np.flatnonzero(~np.isnat(values) if values.dtype.kind == "M" else values != blank)
        agreed = np.full(len(self.first), blank, values.dtype)
        agreed[self.row[given]] = values[given]
        if len(clashes := given[agreed[self.row[given]] != values[given]]):
            owner = self._ids[clashes[:1]].text()[0].as_py()
            problem = f"contradicts another row of {self._kind} {owner!r}. Give each {self._kind} one value."
            column.refuse(np.isin(np.arange(len(column)), clashes), problem)
        return agreed
