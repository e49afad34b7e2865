"""The OMOP Common Data Model, versions 5.3 and 5.4."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pyarrow as pa

from mlrl.arrays import Array, earliest_by, mask_of
from mlrl.errors import MlrlError
from mlrl.registry import SOURCES
from mlrl.sources import icd
from mlrl.sources.assemble import assemble
from mlrl.sources.codes import Codes, text_codes, timed_codes
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import EPOCHS, PLACEHOLDER_CELLS, is_placeholder, parse_dates
from mlrl.sources.endings import Ending, ending_in_words
from mlrl.sources.folders import find_table, need_table
from mlrl.sources.mimic import recognise_mimic
from mlrl.sources.records import DESTINATION, Metadata, Patients, Records, Visits, make_patients, make_visits
from mlrl.sources.scan import Spellings, Table, scan
from mlrl.sources.source import Source
from mlrl.sources.times import DAY, NO_TIME, day_of, start_of_year

SEXES = {"8507": "male", "8532": "female"}
# Inpatient visit, emergency room and inpatient visit, inpatient hospital, intensive care.
INPATIENT = [9201, 262, 8717, 32037]
# Emergency room (two concepts), observation room, ambulatory surgery. Over two midnights, such a visit is a stay.
IN_HOSPITAL = [9203, 8870, 581385, 8883]
DIED = [4216643, 32218, 32221, 32222, 32223]  # "patient died", and UB-04's statuses 20 and 40 to 42
STILL_PATIENT = [32220]
# Homes, hospitals, nursing and care facilities, hospice, leaving against advice, and UB-04's statuses for these.
LEFT_ALIVE = [
    8536, 581476, 38004519, 8717, 38004279, 38004277, 38004284, 8971, 38004285, 8920, 8863, 8676, 8951, 8546,
    4021968, 40482021, 44814693, *range(32210, 32217), 32219, *range(32224, 32233),
]  # fmt: skip
DISCHARGED_TO = ("discharged_to_concept_id", "discharge_to_concept_id")
DISCHARGED_TO_TEXT = ("discharged_to_source_value", "discharge_to_source_value")
ADMITTED_FROM = ("admitted_from_concept_id", "admitting_source_concept_id")
# For each feature: its table, the prefix of its concept column, and the prefix of its date columns.
EVENTS = {
    "diagnoses": ("condition_occurrence", "condition", "condition_start"),
    "procedures": ("procedure_occurrence", "procedure", "procedure"),
    "drugs": ("drug_exposure", "drug", "drug_exposure_start"),
    "labs": ("measurement", "measurement", "measurement"),
}


@SOURCES.register("omop")
class OmopSource(Source):
    codes: Literal["standard", "icd"] = "standard"
    inpatient_concepts: list[int] | None = None
    condition_types: list[int] | None = None

    def read(self) -> Records:
        return _Omop(self).records()


class _Omop:
    def __init__(self, settings: OmopSource) -> None:
        self.settings = settings
        self.folder = settings.existing_path()
        self.metadata = Metadata(fields={"age", "sex", "setting"})

    def records(self) -> Records:
        if find_table(self.folder, "cdm_source"):
            names = self._scan("cdm_source", ["cdm_source_name"])["cdm_source_name"]
            recognise_mimic(" ".join(names.values.to_pylist()), self.metadata)
        patients = self._patients()
        table, copies = self._scan(
            "visit_occurrence",
            ["visit_occurrence_id", "person_id", "visit_concept_id", "visit_start_date", "visit_end_date"],
            [
                *("visit_start_datetime", "visit_end_datetime", "visit_type_concept_id"),
                *(DISCHARGED_TO, DISCHARGED_TO_TEXT, ADMITTED_FROM),
            ],
        ).without_repeats("visit_occurrence_id")
        self.metadata.exclude("repeated rows of a visit", copies)
        self.visits = self._visits(table, patients)
        fields = {"visit_type": "visit_concept_id", "admitted_from": ADMITTED_FROM[0], DESTINATION: DISCHARGED_TO[0]}
        self.metadata.fields |= {field for field, name in fields.items() if name in table}
        readers: dict[str, Callable[[], list[Codes]]] = {
            feature: partial(self._events, feature)
            for feature, (name, *_) in EVENTS.items()
            if feature == "diagnoses" or find_table(self.folder, name)
        }
        readers["encounter"] = lambda: [
            self._concept_codes(field, np.arange(len(table)), _concepts(table[name])) for field, name in fields.items()
        ]
        return assemble(self.settings, patients, self.visits, readers, self.metadata)

    def _visits(self, table: Table, patients: Patients) -> Visits:
        admitted, discharged = self._time(table, "visit_start"), self._time(table, "visit_end")
        kind, destination = _concepts(table["visit_concept_id"]), _concepts(table[DISCHARGED_TO[0]])
        ongoing = destination.among(STILL_PATIENT) | _concepts(table["visit_type_concept_id"]).among(STILL_PATIENT)
        ending = Ending(destination.among(DIED), destination.among(LEFT_ALIVE), ongoing)
        ending |= ending_in_words(table[DISCHARGED_TO_TEXT[0]])
        two_midnights = day_of(discharged) - day_of(admitted) >= 2 * DAY
        inpatient = kind.among(INPATIENT) | (kind.among(IN_HOSPITAL) & two_midnights)
        if self.settings.inpatient_concepts is not None:
            inpatient = kind.among(self.settings.inpatient_concepts)
        self.metadata.note(
            "visits of two days or more read as outpatient, their concept not being in data.inpatient_concepts",
            two_midnights & ~inpatient,
        )
        return make_visits(
            table["visit_occurrence_id"].ids().text(),
            table["person_id"].ids().ids_in(patients.id),
            admitted,
            ending.discharges(discharged),
            died=ending.died,
            survived=ending.survived & ~ending.died,
            inpatient=inpatient,
        )

    def _scan(self, name: str, required: Sequence[Spellings], optional: Sequence[Spellings] = ()) -> Table:
        return scan(
            need_table(self.folder, name),
            required,
            optional,
            encoding=self.settings.encoding,
            bare_tabs=name == "concept",
        )

    def _time(self, table: Table, prefix: str) -> Array:
        day, moment = parse_dates([table[f"{prefix}_date"], table[f"{prefix}_datetime"]], self.settings, self.metadata)
        # The date is the required field. A time zone can move the datetime by a day, but no further.
        return np.where(np.isnat(moment) | (abs(day_of(moment) - day_of(day)) > DAY), day, moment)

    def _patients(self) -> Patients:
        table, copies = self._scan(
            "person", ["person_id", "gender_concept_id", "year_of_birth"], ["month_of_birth", "day_of_birth"]
        ).without_repeats("person_id")
        self.metadata.exclude("repeated rows of a patient", copies)
        ids = table["person_id"].ids().text()
        months, days = (
            np.nan_to_num(table[name].numbers(), nan=1).astype(np.int64) - 1
            for name in ("month_of_birth", "day_of_birth")
        )
        birth = day_of(
            start_of_year(table["year_of_birth"].numbers()).astype("M8[M]") + months.astype("m8[M]")
        ) + days.astype("m8[D]")
        self.metadata.exclude(PLACEHOLDER_CELLS, is_placeholder(birth))
        birth = np.where(is_placeholder(birth), NO_TIME, birth.astype("M8[s]"))
        sex = _concepts(table["gender_concept_id"]).map(SEXES.get)
        if not find_table(self.folder, "death"):
            return make_patients(ids, birth, sex, np.full(len(ids), NO_TIME))
        deaths = self._scan("death", ["person_id", "death_date"], ["death_datetime"])
        patient = deaths["person_id"].ids().ids_in(ids)
        self.metadata.exclude("deaths of a patient who is not in the patient table", patient == BLANK)
        patient, time = patient[patient != BLANK], self._time(deaths, "death")[patient != BLANK]
        time = np.where(np.isin(time, EPOCHS), NO_TIME, time)
        death = earliest_by(patient, time, len(ids))
        self.metadata.exclude("further, later dates of one patient's death", day_of(time) > day_of(death)[patient])
        return make_patients(ids, birth, sex, death, dead=mask_of(patient, len(ids)))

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
            self.metadata.exclude("diagnoses rows of a type outside data.condition_types", ~counted)
            table = table.where(counted)
        code = _concepts(table[concept])
        self.metadata.exclude(f"{feature} rows with no concept", ~code.filled)
        table, code = table.where(code.filled), code[code.filled]
        visit = table["visit_occurrence_id"].ids(optional=True).ids_in(self.visits.id)
        to_codes = partial(self._concept_codes, "abnormal_lab" if feature == "labs" else field)
        return [timed_codes(self._icd_codes if as_icd else to_codes, visit, code, self._time(table, dated))]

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

    def _concept_codes(self, field: str, visit: Array, concept: Column) -> Codes:
        codes = text_codes(field, visit, concept)
        if self._dictionary is not None:
            tokens = Column.of(codes.code.values)
            names = self._look_up(tokens.map(lambda token: token.partition(":")[2]), "concept_name").text().to_pylist()
            self.metadata.names |= {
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
        self.metadata.names |= {
            icd.diagnosis_code(text, int(number)): name for text, number, name in entries if text and number and name
        }
        is_icd = version.filled[concept.rows]
        self.metadata.exclude("diagnoses rows whose source concept is no ICD code", ~is_icd)
        rows = concept.rows[is_icd]
        return icd.diagnosis_codes(visit[is_icd], code[rows], version[rows], self.settings, self.metadata)


def _concepts(column: Column) -> Column:
    """Concept 0 means that none matched."""
    return column.ids(optional=True).map(lambda concept: None if concept == "0" else concept)
