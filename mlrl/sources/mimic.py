"""MIMIC-III and MIMIC-IV (Johnson et al., PhysioNet), which differ in a few column names."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from mlrl.arrays import Array
from mlrl.errors import MlrlError
from mlrl.registry import SOURCES
from mlrl.sources import icd
from mlrl.sources.assemble import assemble
from mlrl.sources.batches import Spellings, by_name
from mlrl.sources.codes import Codes, Owner, code_of, rows_of, text_codes
from mlrl.sources.column import Column
from mlrl.sources.dates import StreamedDates, parse_dates
from mlrl.sources.endings import ending_in_words
from mlrl.sources.features import CodeReader
from mlrl.sources.folders import find_table, need_table
from mlrl.sources.lab_results import ResultReader, codes_of_tests
from mlrl.sources.measurements import FIELD
from mlrl.sources.owners import Owners
from mlrl.sources.records import DESTINATION, Metadata, Patients, Records, Visits, make_patients, make_visits
from mlrl.sources.scan import Cells, Table, scan, stream
from mlrl.sources.source import Source
from mlrl.sources.times import start_of_year

FOLLOW_UP_DAYS = {"iii": 90, "3": 90, "iv": 365, "4": 365}  # for which deaths are known, by release
PLANNED_ADMISSIONS = r"ELECTIVE|SURGICAL SAME DAY ADMISSION"
ENCOUNTER = {"admission_type": "admission_type", DESTINATION: "discharge_location"}
GROUPS: list[Spellings] = [("race", "ethnicity"), "insurance", "language", "marital_status"]
CODE = ("icd_code", "icd9_code")


@SOURCES.register("mimic3")
@SOURCES.register("mimic4")
class MimicSource(Source):
    observation_stays: Literal["inpatient", "outpatient"] | None = None

    def read(self) -> Records:
        return _Mimic(self).records()


def recognise_mimic(dataset_name: str, metadata: Metadata) -> None:
    """MIMIC's dates stay shifted, and its deaths briefly followed, in whatever format it is converted to."""
    if release := re.search(r"mimic[-_ ]?(iii|iv|3|4)", dataset_name.lower()):
        metadata.shifted_dates, metadata.follow_up_days = True, FOLLOW_UP_DAYS[release[1]]


def is_outpatient(admission_type: Column, settings: MimicSource) -> Array:
    return admission_type.matches("OBSERVATION") & (settings.observation_stays == "outpatient")


def groups_in(table: Table) -> dict[str, Column]:
    """MIMIC's dozens of races, such as WHITE - RUSSIAN, are read by their first word where that is one."""
    groups = {name: table[name].map(str.lower) for name in by_name(GROUPS)}
    groups["race"] = groups["race"].map(lambda race: re.sub(r"^(white|black|asian|hispanic)\b.*", r"\1", race))
    return groups


class _Mimic:
    def __init__(self, settings: MimicSource) -> None:
        self.settings = settings
        self.folder = settings.existing_path()
        self.metadata = Metadata(fields={"age", "sex", "setting"})
        recognise_mimic(settings.name, self.metadata)

    def records(self) -> Records:
        patients = self._patients()
        admissions = self._scan(
            "admissions",
            ["subject_id", "hadm_id", "admittime", "dischtime", "hospital_expire_flag"],
            [*ENCOUNTER.values(), *GROUPS],
        )
        self.admissions, copies = admissions.without_repeats("hadm_id")
        self.metadata.exclude("repeated rows of a visit", copies)
        self.visits = self._visits(patients)
        self.owners = Owners(patients, self.visits)
        readers: dict[str, CodeReader] = {"diagnoses": self._diagnoses, "encounter": self._encounter}
        for feature, table, reader in (
            ("procedures", "procedures_icd", self._procedures),
            ("drugs", "prescriptions", self._drugs),
            ("labs", "labevents", self._labs),
            ("measurements", "labevents", self._measurements),
        ):
            if self._has(table):
                readers[feature] = reader
        return assemble(self.settings, patients, self.visits, readers, self.metadata)

    def _has(self, name: str) -> bool:
        return bool(find_table(self.folder, name, "hosp"))

    def _scan(self, name: str, required: Sequence[Spellings], optional: Sequence[Spellings] = (), **more: Any) -> Table:
        return scan(need_table(self.folder, name, "hosp"), required, optional, **self._options, **more)

    @property
    def _options(self) -> dict[str, Any]:
        return {"encoding": self.settings.encoding, "remedy": f"Is this data={self.settings.name}?"}

    def _dates(self, table: Table, *names: str) -> list[np.ndarray]:
        return parse_dates([table[name] for name in names], self.settings, self.metadata)

    def _patients(self) -> Patients:
        born = ["dob"] if self.settings.name == "mimic3" else ["anchor_year", "anchor_age"]
        table, copies = self._scan("patients", ["subject_id", "gender", "dod", *born]).without_repeats("subject_id")
        self.metadata.exclude("repeated rows of a patient", copies)
        # MIMIC-III moves the births of its oldest patients to the 1800s, so none is a placeholder.
        birth, _ = parse_dates([table["dob"], table["dod"]], self.settings, self.metadata, keep_placeholders=True)
        (death,) = self._dates(table, "dod")
        if "anchor_year" in table:
            birth = start_of_year(table["anchor_year"].numbers() - table["anchor_age"].numbers())
        return make_patients(table["subject_id"].ids().text(), birth, table["gender"], death)

    def _visits(self, patients: Patients) -> Visits:
        table = self.admissions
        admitted, discharged = self._dates(table, "admittime", "dischtime")
        flag, kind = table["hospital_expire_flag"], table["admission_type"]
        ending = ending_in_words(table["discharge_location"]).with_flag(flag.flags(), flag.filled & ~flag.flags())
        self.metadata.has_planned = bool(kind.filled.any())
        self.metadata.fields |= {field for field, heading in ENCOUNTER.items() if heading in table}
        return make_visits(
            table["hadm_id"].ids().text(),
            table["subject_id"].ids().ids_in(patients.id),
            admitted,
            ending.discharges(discharged),
            died=ending.died,
            survived=ending.survived,
            inpatient=~is_outpatient(kind, self.settings),
            planned=kind.matches(PLANNED_ADMISSIONS),
            groups=groups_in(table),
        )

    def _owner(self, table: Table | Cells) -> Owner:
        return self.owners.find(table, "hadm_id", "subject_id")

    def _diagnoses(self) -> list[Codes]:
        versioned = ["icd_version"] if self.settings.name == "mimic4" else []
        table = self._scan("diagnoses_icd", ["hadm_id", CODE, *versioned], ["seq_num"])
        if table.holds_integers("icd_code") and not self.settings.pad_codes:
            raise MlrlError(f"{table['icd_code'].origin} {icd.ZEROS_LOST}")
        self._name("d_icd_diagnoses", icd.diagnosis_code)
        owner, version = self._owner(table), table["icd_version"] if versioned else Column.constant("9", len(table))
        codes = icd.diagnosis_codes(owner.visit, table["icd_code"], version, self.settings, self.metadata)
        return [codes.with_principal(table["seq_num"].as_categories().among([1])).owned_by(owner)]

    def _procedures(self) -> list[Codes]:
        table = self._scan("procedures_icd", ["hadm_id", CODE], ["chartdate"])
        self._name("d_icd_procedures", icd.procedure_code)
        return self._events("procedures", table, icd.procedure_codes(table["icd_code"]), ["chartdate"])

    def _drugs(self) -> list[Codes]:
        table = self._scan("prescriptions", ["hadm_id", "drug", ("starttime", "startdate")], ["subject_id"])
        return self._events("drugs", table, text_codes("drug", rows_of(table["drug"]), table["drug"]), ["starttime"])

    def _labs(self) -> list[Codes]:
        table = self._scan(
            "labevents",
            ["hadm_id", "itemid", "flag", "charttime"],
            ["subject_id", "storetime"],
            keep=lambda cells: cells["flag"].matches("abnormal"),
        )
        self._name_tests("abnormal_lab")
        codes = text_codes("abnormal_lab", rows_of(table["itemid"]), table["itemid"])
        return self._events("labs", table, codes, ["charttime", "storetime"])

    def _measurements(self) -> Iterator[Codes]:
        """A sample is taken at its charttime, and its result is known at its storetime."""
        self._name_tests(FIELD)
        paths, dates = need_table(self.folder, "labevents", "hosp"), StreamedDates(self.settings, self.metadata)
        optional = ["subject_id", "storetime", "valuenum", "value", "valueuom"]
        results = ResultReader(["valuenum", "value"], self.settings, self.metadata)
        for cells in stream(paths, ["hadm_id", "itemid", "charttime"], optional, **self._options):
            owner, taken = self._owner(cells), dates(cells, "charttime")
            known, test = np.fmax(taken, dates(cells, "storetime")), codes_of_tests(cells["itemid"])
            for codes in results.codes(cells, test, cells["valueuom"]):
                yield replace(codes.owned_by(owner, known), taken=taken[codes.visit])

    def _events(self, feature: str, table: Table, codes: Codes, times: list[str]) -> list[Codes]:
        self.metadata.exclude(f"{feature} rows with a blank code", ~codes.code.filled)
        return [codes.owned_by(self._owner(table), np.fmax.reduce(self._dates(table, *times)))]

    def _name_tests(self, field: str) -> None:
        if self._has("d_labitems"):
            items = self._scan("d_labitems", ["itemid", "label"])
            entries = zip(items["itemid"].text().to_pylist(), items["label"].text().to_pylist(), strict=True)
            self.metadata.names |= {code_of(field, item): label for item, label in entries if item and label}

    def _encounter(self) -> list[Codes]:
        rows = np.arange(len(self.visits))
        return [
            replace(text_codes(field, rows, self.admissions[heading]), from_start=field != DESTINATION)
            for field, heading in ENCOUNTER.items()
        ]

    def _name(self, dictionary: str, spell: Callable[[str, int], str]) -> None:
        if self._has(dictionary):
            table = self._scan(dictionary, [CODE, "long_title"], ["icd_version"])
            rows = zip(
                *(table[name].text().to_pylist() for name in ("icd_code", "icd_version", "long_title")), strict=True
            )
            self.metadata.names |= {
                spell(code, int(version or 9)): title for code, version, title in rows if code and title
            }
