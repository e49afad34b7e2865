"""MIMIC-III and MIMIC-IV (Johnson et al., PhysioNet), which differ in a few column names."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mlrl.errors import MlrlError
from mlrl.sources import icd
from mlrl.sources.assemble import assemble, make_visits, unique_ids
from mlrl.sources.column import Column
from mlrl.sources.dates import parse_dates, start_of_year
from mlrl.sources.records import DESTINATION, Codes, Facts, Patients, Records, Visits
from mlrl.sources.scan import Spellings, Table, find_table, need_table, scan
from mlrl.sources.settings import SourceSettings
from mlrl.sources.tokens import PLANNED_ADMISSIONS, known_by_discharge, text_codes, token_of

Settings = SourceSettings
FOLLOW_UP_DAYS = {"mimic3": 90, "mimic4": 365}
CODE = ("icd_code", "icd9_code")


def read(settings: SourceSettings) -> Records:
    return _Mimic(settings).records()


class _Mimic:
    def __init__(self, settings: SourceSettings) -> None:
        self.settings = settings
        self.folder = settings.existing_path()
        self.facts = Facts(shifted_dates=True, has_planned=True, follow_up_days=FOLLOW_UP_DAYS[settings.name])

    def records(self) -> Records:
        patients = self._patients()
        self.admissions = self._scan(
            "admissions",
            ["subject_id", "hadm_id", "admittime", "dischtime", "hospital_expire_flag"],
            ["admission_type", "discharge_location"],
        )
        self.visits = self._visits(patients)
        tables = {"procedures": "procedures_icd", "drugs": "prescriptions", "labs": "labevents"}
        readers: dict[str, Callable[[], list[Codes]]] = {"diagnoses": self._diagnoses, "encounter": self._encounter}
        for feature, reader in (("procedures", self._procedures), ("drugs", self._drugs), ("labs", self._labs)):
            if self._has(tables[feature]):
                readers[feature] = reader
        return assemble(self.settings, patients, self.visits, readers, self.facts)

    def _has(self, name: str) -> bool:
        return find_table(self.folder, name, "hosp") is not None

    def _scan(
        self,
        name: str,
        required: Sequence[Spellings],
        optional: Sequence[Spellings] = (),
        keep: tuple[str, str] | None = None,
    ) -> Table:
        path = need_table(self.folder, name, "hosp")
        remedy = f"Is this data={self.settings.name}?"
        return scan(path, required, optional, encoding=self.settings.encoding, keep=keep, remedy=remedy)

    def _dates(self, table: Table, *names: str) -> list[np.ndarray]:
        return parse_dates([table[name] for name in names], self.settings.day_first)

    def _patients(self) -> Patients:
        born = ["dob"] if self.settings.name == "mimic3" else ["anchor_year", "anchor_age"]
        table = self._scan("patients", ["subject_id", "gender", "dod", *born])
        birth, death = self._dates(table, "dob", "dod")
        if "anchor_year" in table:
            birth = start_of_year(table["anchor_year"].numbers() - table["anchor_age"].numbers())
        return Patients(unique_ids(table["subject_id"]), birth, table["gender"], death)

    def _visits(self, patients: Patients) -> Visits:
        table = self.admissions
        admitted, discharged = self._dates(table, "admittime", "dischtime")
        return make_visits(
            unique_ids(table["hadm_id"]),
            table["subject_id"].ids().positions_in(patients.id),
            admitted,
            discharged,
            died=table["hospital_expire_flag"].flags(),
            planned=table["admission_type"].matches(PLANNED_ADMISSIONS),
        )

    def _visit_rows(self, table: Table) -> np.ndarray:
        return table["hadm_id"].ids(optional=True).positions_in(self.visits.id)

    def _diagnoses(self) -> list[Codes]:
        versioned = ["icd_version"] if self.settings.name == "mimic4" else []
        table = self._scan("diagnoses_icd", ["hadm_id", CODE, *versioned])
        if table.holds_integers("icd_code"):
            raise MlrlError(f"{table['icd_code'].origin} {icd.ZEROS_LOST}")
        level = self.settings.code_level
        self._name("d_icd_diagnoses", lambda code, version: icd.diagnosis_token(code, int(version or 9), level))
        version = table["icd_version"] if versioned else Column.constant("9", len(table))
        return [icd.diagnosis_codes(self._visit_rows(table), table["icd_code"], version, self.settings, self.facts)]

    def _procedures(self) -> list[Codes]:
        table = self._scan("procedures_icd", ["hadm_id", CODE], ["chartdate"])
        self._name("d_icd_procedures", lambda code, _: icd.procedure_token(code, self.settings.code_level))
        to_codes = partial(icd.procedure_codes, level=self.settings.code_level)
        return self._events("procedures", table, "icd_code", ["chartdate"], to_codes)

    def _drugs(self) -> list[Codes]:
        table = self._scan("prescriptions", ["hadm_id", "drug", ("starttime", "startdate")])
        return self._events("drugs", table, "drug", ["starttime"], partial(text_codes, "drug"))

    def _labs(self) -> list[Codes]:
        table = self._scan("labevents", ["hadm_id", "itemid", "flag", "charttime"], ["storetime"], ("flag", "abnormal"))
        if self._has("d_labitems"):
            items = self._scan("d_labitems", ["itemid", "label"])
            entries = zip(items["itemid"].text().to_pylist(), items["label"].text().to_pylist(), strict=True)
            self.facts.names |= {token_of("abnormal_lab", item): label for item, label in entries if item and label}
        return self._events("labs", table, "itemid", ["charttime", "storetime"], partial(text_codes, "abnormal_lab"))

    def _events(
        self, feature: str, table: Table, code: str, times: list[str], to_codes: Callable[[np.ndarray, Column], Codes]
    ) -> list[Codes]:
        visit = self._visit_rows(table)
        time = np.fmax.reduce(self._dates(table, *times))
        self.facts.exclude(f"{feature} rows with a blank code", ~table[code].filled)
        keep = table[code].filled & known_by_discharge(feature, visit, time, self.visits, self.facts)
        return [to_codes(visit[keep], table[code][keep])]

    def _encounter(self) -> list[Codes]:
        rows = np.arange(len(self.visits))
        return [
            text_codes("admission_type", rows, self.admissions["admission_type"]),
            text_codes(DESTINATION, rows, self.admissions["discharge_location"]),
        ]

    def _name(self, dictionary: str, token: Callable[[str, str | None], str]) -> None:
        if self._has(dictionary):
            table = self._scan(dictionary, [CODE, "long_title"], ["icd_version"])
            rows = zip(
                *(table[name].text().to_pylist() for name in ("icd_code", "icd_version", "long_title")), strict=True
            )
            self.facts.names |= icd.token_names(
                (token(code, version), code, title) for code, version, title in rows if code
            )
