"""The OMOP Common Data Model, versions 5.3 and 5.4."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pyarrow as pa

from mlrl.arrays import Array
from mlrl.errors import MlrlError
from mlrl.sources import icd
from mlrl.sources.assemble import assemble, died_during, make_visits, unique_ids
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import DAY, NO_TIME, day_of, parse_dates, start_of_year
from mlrl.sources.records import DESTINATION, Codes, Facts, Patients, Records
from mlrl.sources.scan import Spellings, Table, find_table, need_table, scan
from mlrl.sources.settings import SourceSettings
from mlrl.sources.tokens import known_by_discharge, text_codes

SEXES = {"8507": "male", "8532": "female"}
PATIENT_DIED = 4216643
DISCHARGED_TO = ("discharged_to_concept_id", "discharge_to_concept_id")
ADMITTED_FROM = ("admitted_from_concept_id", "admitting_source_concept_id")
# For each feature: its table, the prefix of its concept column, and the prefix of its date columns.
EVENTS = {
    "diagnoses": ("condition_occurrence", "condition", "condition_start"),
    "procedures": ("procedure_occurrence", "procedure", "procedure"),
    "drugs": ("drug_exposure", "drug", "drug_exposure_start"),
    "labs": ("measurement", "measurement", "measurement"),
}


class Settings(SourceSettings):
    codes: Literal["standard", "icd"] = "standard"
    inpatient_concepts: list[int]
    condition_types: list[int] | None = None


def read(settings: Settings) -> Records:
    return _Omop(settings).records()


class _Omop:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.folder = settings.existing_path()
        self.facts = Facts(has_death_dates=find_table(self.folder, "death") is not None)

    def records(self) -> Records:
        patients = self._patients()
        table = self._scan(
            "visit_occurrence",
            ["visit_occurrence_id", "person_id", "visit_concept_id", "visit_start_date", "visit_end_date"],
            ["visit_start_datetime", "visit_end_datetime", DISCHARGED_TO, ADMITTED_FROM],
        )
        kind, destination = _concepts(table["visit_concept_id"]), _concepts(table[DISCHARGED_TO[0]])
        self.visits = make_visits(
            unique_ids(table["visit_occurrence_id"]),
            table["person_id"].ids().positions_in(patients.id),
            self._time(table, "visit_start"),
            self._time(table, "visit_end"),
            died=destination.among([PATIENT_DIED]),
            inpatient=kind.among(self.settings.inpatient_concepts),
        )
        self.facts.note(
            "visits of two days or more read as outpatient, their concept not being in data.inpatient_concepts",
            ~self.visits.inpatient & (self.visits.discharged - self.visits.admitted >= 2 * DAY),
        )
        if not self.visits.died.any():
            self.visits = replace(self.visits, died=died_during(self.visits, patients.death))
            self.facts.has_fatal_visits = self.facts.has_death_dates
        rows = np.arange(len(table))
        fields = {"visit_type": kind, "admitted_from": _concepts(table[ADMITTED_FROM[0]]), DESTINATION: destination}
        readers: dict[str, Callable[[], list[Codes]]] = {
            feature: partial(self._events, feature)
            for feature, (name, *_) in EVENTS.items()
            if feature == "diagnoses" or find_table(self.folder, name)
        }
        readers["encounter"] = lambda: [
            self._named(text_codes(field, rows, values)) for field, values in fields.items()
        ]
        return assemble(self.settings, patients, self.visits, readers, self.facts)

    def _scan(self, name: str, required: Sequence[Spellings], optional: Sequence[Spellings] = ()) -> Table:
        return scan(
            need_table(self.folder, name),
            required,
            optional,
            encoding=self.settings.encoding,
            bare_tabs=name == "concept",
        )

    def _time(self, table: Table, prefix: str) -> Array:
        day, moment = parse_dates([table[f"{prefix}_date"], table[f"{prefix}_datetime"]], self.settings.day_first)
        return np.where(np.isnat(moment), day, moment)

    def _patients(self) -> Patients:
        table = self._scan(
            "person", ["person_id", "gender_concept_id", "year_of_birth"], ["month_of_birth", "day_of_birth"]
        )
        ids = unique_ids(table["person_id"])
        months, days = (
            np.nan_to_num(table[name].numbers(), nan=1).astype(np.int64) - 1
            for name in ("month_of_birth", "day_of_birth")
        )
        birth = day_of(
            start_of_year(table["year_of_birth"].numbers()).astype("M8[M]") + months.astype("m8[M]")
        ) + days.astype("m8[D]")
        death = np.full(len(ids), NO_TIME)
        if self.facts.has_death_dates:
            deaths = self._scan("death", ["person_id", "death_date"], ["death_datetime"])
            patient = deaths["person_id"].ids().positions_in(ids)
            self.facts.exclude("deaths of a patient who is not in the patient table", patient == BLANK)
            np.fmin.at(death, patient[patient != BLANK], self._time(deaths, "death")[patient != BLANK])
        return Patients(ids, birth.astype("M8[s]"), _concepts(table["gender_concept_id"]).map(SEXES.get), death)

    def _events(self, feature: str) -> list[Codes]:
        name, field, dated = EVENTS[feature]
        as_icd = feature == "diagnoses" and self.settings.codes == "icd"
        concept = f"{field}_source_concept_id" if as_icd else f"{field}_concept_id"
        extra = {"diagnoses": ["condition_type_concept_id"], "labs": ["value_as_number", "range_low", "range_high"]}
        table = self._scan(
            name, ["visit_occurrence_id", concept, f"{dated}_date", *extra.get(feature, [])], [f"{dated}_datetime"]
        )
        if feature == "labs":
            value, low, high = (table[column].numbers() for column in extra["labs"])
            table = table.where((value < low) | (value > high))
        if feature == "diagnoses" and self.settings.condition_types:
            counted = _concepts(table["condition_type_concept_id"]).among(self.settings.condition_types)
            self.facts.exclude("diagnoses rows of a type outside data.condition_types", ~counted)
            table = table.where(counted)
        visit, code = (
            table["visit_occurrence_id"].ids(optional=True).positions_in(self.visits.id),
            _concepts(table[concept]),
        )
        self.facts.exclude(f"{feature} rows with no concept", ~code.filled)
        keep = code.filled & known_by_discharge(feature, visit, self._time(table, dated), self.visits, self.facts)
        if as_icd:
            return [self._icd_codes(visit[keep], code[keep])]
        return [self._named(text_codes("abnormal_lab" if feature == "labs" else field, visit[keep], code[keep]))]

    @cached_property
    def _dictionary(self) -> Table | None:
        if not find_table(self.folder, "concept"):
            return None
        return self._scan("concept", ["concept_id", "concept_name", "vocabulary_id", "concept_code"])

    def _look_up(self, concepts: Column, name: str) -> Column:
        assert self._dictionary is not None
        row = concepts.positions_in(self._dictionary["concept_id"].text())
        found = self._dictionary[name]
        return Column.of(found.text().take(pa.array(row, mask=row == BLANK)), origin=found.origin)

    def _named(self, codes: Codes) -> Codes:
        if self._dictionary is not None:
            tokens = Column.of(codes.token.values)
            names = self._look_up(tokens.map(lambda token: token.partition(":")[2]), "concept_name").text().to_pylist()
            self.facts.names |= {
                token: name for token, name in zip(tokens.text().to_pylist(), names, strict=True) if name
            }
        return codes

    def _icd_codes(self, visit: Array, concept: Column) -> Codes:
        if self._dictionary is None:
            raise MlrlError(
                f"data.codes=icd needs the concept table, which {self.folder} lacks. Use data.codes=standard."
            )
        distinct = Column.of(concept.values)
        code, title = self._look_up(distinct, "concept_code"), self._look_up(distinct, "concept_name")
        version = self._look_up(distinct, "vocabulary_id").map({"ICD9CM": "9", "ICD10CM": "10", "ICD10": "10"}.get)
        entries = zip(*(column.text().to_pylist() for column in (code, version, title)), strict=True)
        bare = [(text.replace(".", ""), int(number), name) for text, number, name in entries if text and number]
        level = self.settings.code_level
        self.facts.names |= icd.token_names(
            (icd.diagnosis_token(text, number, level), text, name) for text, number, name in bare
        )
        is_icd = version.filled[concept.rows]
        self.facts.exclude("diagnoses rows whose source concept is no ICD code", ~is_icd)
        rows = concept.rows[is_icd]
        return icd.diagnosis_codes(visit[is_icd], code[rows], version[rows], self.settings, self.facts)


def _concepts(column: Column) -> Column:
    """Concept 0 means that none matched."""
    return column.ids(optional=True).map(lambda concept: None if concept == "0" else concept)
