"""The OMOP Common Data Model, versions 5.3 and 5.4."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from mlrl.arrays import Array, earliest_by, mask_of, time_keys, with_spare
from mlrl.errors import MlrlError
from mlrl.registry import SOURCES
from mlrl.sources.assemble import assemble
from mlrl.sources.batches import Spellings
from mlrl.sources.codes import Codes, rows_of, text_codes
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import EPOCHS, PLACEHOLDER_CELLS, StreamedDates, is_placeholder, parse_dates
from mlrl.sources.endings import Ending, ending_in_words
from mlrl.sources.features import CodeReader
from mlrl.sources.folders import find_table, need_table
from mlrl.sources.lab_results import ResultReader, codes_of_tests
from mlrl.sources.mimic import recognise_mimic
from mlrl.sources.omop_concepts import ConceptTable, concepts
from mlrl.sources.omop_periods import PeriodKind, with_periods
from mlrl.sources.owners import Owners
from mlrl.sources.records import DESTINATION, Metadata, Patients, Records, Visits, make_patients, make_visits
from mlrl.sources.scan import Cells, Table, scan, stream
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
RESULT_AND_RANGE = ["value_as_number", "range_low", "range_high"]
RESULTS = ["value_as_number", "value_as_concept_id", "value_source_value"]
# SNOMED's concepts and LOINC's.
ANSWERS = {"9191": "positive", "45884084": "positive", "9189": "negative", "45878583": "negative"}
GROUPS = ("race", "ethnicity")
GROUP_NAMES = {
    "8527": "white",
    "8516": "black",
    "8515": "asian",
    "8657": "american indian or alaska native",
    "8557": "native hawaiian or other pacific islander",
    "38003563": "hispanic or latino",
    "38003564": "not hispanic or latino",
}
PRIMARY_DIAGNOSES = (32901, 32902, 32903)  # at admission, unspecified, at discharge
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
    observation_periods: PeriodKind | Literal["ignore"] | None = None

    def read(self) -> Records:
        return _Omop(self).records()


class _Omop:
    def __init__(self, settings: OmopSource) -> None:
        self.settings = settings
        self.folder = settings.existing_path()
        self.metadata = Metadata(fields={"age", "sex", "setting"})
        self.concept_table = ConceptTable(self.folder, settings.encoding)

    def records(self) -> Records:
        if find_table(self.folder, "cdm_source"):
            names = self._scan("cdm_source", ["cdm_source_name"])["cdm_source_name"]
            recognise_mimic(" ".join(names.values.to_pylist()), self.metadata)
        person, copies = self._scan(
            "person",
            ["person_id", "gender_concept_id", "year_of_birth"],
            [
                "month_of_birth",
                "day_of_birth",
                *(f"{name}_{kind}" for name in GROUPS for kind in ("concept_id", "source_value")),
            ],
        ).without_repeats("person_id")
        self.metadata.exclude("repeated rows of a patient", copies)
        patients = self._patients(person)
        table, copies = self._scan(
            "visit_occurrence",
            ["visit_occurrence_id", "person_id", "visit_concept_id", "visit_start_date", "visit_end_date"],
            [
                *("visit_start_datetime", "visit_end_datetime", "visit_type_concept_id"),
                *(DISCHARGED_TO, DISCHARGED_TO_TEXT, ADMITTED_FROM),
            ],
        ).without_repeats("visit_occurrence_id")
        self.metadata.exclude("repeated rows of a visit", copies)
        self.visits = self._visits(table, person, patients)
        self.owners = Owners(patients, self.visits)
        fields = {"visit_type": "visit_concept_id", "admitted_from": ADMITTED_FROM[0], DESTINATION: DISCHARGED_TO[0]}
        self.metadata.fields |= {field for field, name in fields.items() if name in table}
        readers: dict[str, CodeReader] = {
            feature: partial(self._events, feature)
            for feature, (name, *_) in EVENTS.items()
            if feature == "diagnoses" or find_table(self.folder, name)
        }
        if "labs" in readers:
            readers["measurements"] = self._measurements
        # A visit's concept is settled at its end, when an emergency visit has or has not become a stay.
        readers["encounter"] = lambda: [
            replace(text_codes(field, np.arange(len(table)), concepts(table[name])), from_start=name in ADMITTED_FROM)
            for field, name in fields.items()
        ]
        records = assemble(self.settings, patients, self.visits, readers, self.metadata)
        self.metadata.names |= self.concept_table.names(records)
        return self._with_periods(records)

    def _with_periods(self, records: Records) -> Records:
        settings, paths = self.settings, find_table(self.folder, "observation_period")
        if settings.observation_periods == "ignore" or not any(path.stat().st_size for path in paths or []):
            return records
        dates = ["observation_period_start_date", "observation_period_end_date"]
        try:
            table = self._scan("observation_period", ["person_id", *dates])
            person = table["person_id"].ids()
            start, end = parse_dates([table[name] for name in dates], settings, self.metadata)
        except MlrlError as error:
            raise type(error)(f"{error} To do without this table, set data.observation_periods=ignore.") from None
        kinds = settings.observation_periods, settings.conventions.observation_periods
        return with_periods(records, person, start, end, *kinds)

    def _visits(self, table: Table, person: Table, patients: Patients) -> Visits:
        admitted, discharged = self._time(table, "visit_start"), self._time(table, "visit_end")
        kind, destination = concepts(table["visit_concept_id"]), concepts(table[DISCHARGED_TO[0]])
        ongoing = destination.among(STILL_PATIENT) | concepts(table["visit_type_concept_id"]).among(STILL_PATIENT)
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
        patient = table["person_id"].ids().ids_in(patients.id)
        groups = {name: _group(person, name)[patient] for name in GROUPS}
        return make_visits(
            table["visit_occurrence_id"].ids().text(),
            patient,
            admitted,
            ending.discharges(discharged),
            died=ending.died,
            survived=ending.survived & ~ending.died,
            inpatient=inpatient,
            groups=groups | {"insurance": self._payers(patient, admitted, patients)},
        )

    def _scan(self, name: str, required: Sequence[Spellings], optional: Sequence[Spellings] = (), **more: Any) -> Table:
        return scan(need_table(self.folder, name), required, optional, encoding=self.settings.encoding, **more)

    def _time(self, table: Table, prefix: str) -> Array:
        columns = [table[f"{prefix}_date"], table[f"{prefix}_datetime"]]
        return _moment(*parse_dates(columns, self.settings, self.metadata))

    def _patients(self, table: Table) -> Patients:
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
        sex = concepts(table["gender_concept_id"]).map(SEXES.get)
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

    def _payers(self, patient: Array, admitted: Array, patients: Patients) -> Column:
        """For each visit, the payer of the patient's latest plan to have begun by its day, unless that had ended."""
        if not find_table(self.folder, "payer_plan_period"):
            return Column.constant(None, len(patient))
        dates = ["payer_plan_period_start_date", "payer_plan_period_end_date"]
        plans = self._scan("payer_plan_period", ["person_id", *dates], ["payer_concept_id", "payer_source_value"])
        start, end = parse_dates([plans[name] for name in dates], self.settings, self.metadata)
        holder = plans["person_id"].ids().ids_in(patients.id)
        keys = time_keys(holder, start)
        order = np.argsort(keys, kind="stable")
        # Before the first plan of all, position -1 picks the appended BLANK.
        plan = with_spare(order, BLANK)[np.searchsorted(keys[order], time_keys(patient, admitted), "right") - 1]
        applies = (with_spare(holder, BLANK)[plan] == patient) & ~(with_spare(end, NO_TIME)[plan] < day_of(admitted))
        payer = plans["payer_source_value"].otherwise(concepts(plans["payer_concept_id"])).map(str.lower)
        return Column(np.where(applies, with_spare(payer.rows, BLANK)[plan], BLANK), payer.values)

    def _events(self, feature: str) -> list[Codes]:
        name, field, dated = EVENTS[feature]
        as_icd = feature == "diagnoses" and self.settings.codes == "icd"
        concept = f"{field}_source_concept_id" if as_icd else f"{field}_concept_id"
        extra = {"diagnoses": ["condition_type_concept_id"], "labs": RESULT_AND_RANGE}
        table = self._scan(
            name,
            ["visit_occurrence_id", concept, f"{dated}_date", *extra.get(feature, [])],
            ["person_id", f"{dated}_datetime", "condition_status_concept_id"],
            keep=_is_abnormal if feature == "labs" else None,
        )
        if feature == "diagnoses" and self.settings.condition_types:
            counted = concepts(table["condition_type_concept_id"]).among(self.settings.condition_types)
            self.metadata.exclude("diagnoses rows of a type outside data.condition_types", ~counted)
            table = table.where(counted)
        code = concepts(table[concept])
        self.metadata.exclude(f"{feature} rows with no concept", ~code.filled)
        table, code = table.where(code.filled), code[code.filled]
        owner = self.owners.find(table, "visit_occurrence_id", "person_id")
        if as_icd:
            codes = self.concept_table.icd_codes(owner.visit, code, self.settings, self.metadata)
        else:
            codes = text_codes("abnormal_lab" if feature == "labs" else field, rows_of(code), code)
        codes = codes.with_principal(concepts(table["condition_status_concept_id"]).among(PRIMARY_DIAGNOSES))
        return [codes.owned_by(owner, self._time(table, dated))]

    def _measurements(self) -> Iterator[Codes]:
        required = ["visit_occurrence_id", "measurement_concept_id", "measurement_date"]
        optional = ["person_id", "measurement_datetime", "unit_concept_id", "unit_source_value", *RESULTS]
        paths, dates = need_table(self.folder, "measurement"), StreamedDates(self.settings, self.metadata)
        results = ResultReader(RESULTS, self.settings, self.metadata)
        for cells in stream(paths, required, optional, encoding=self.settings.encoding):
            test = codes_of_tests(concepts(cells["measurement_concept_id"]))
            unit = concepts(cells["unit_concept_id"]).otherwise(cells["unit_source_value"])
            owner = self.owners.find(cells, "visit_occurrence_id", "person_id")
            time = _moment(dates(cells, "measurement_date"), dates(cells, "measurement_datetime"))
            # A concept is the result only of a row with no number, and goes before the source's own wording.
            answer = concepts(cells["value_as_concept_id"]).map(
                lambda concept: ANSWERS.get(concept, f"concept {concept}")
            )
            for codes in results.codes(cells.with_column("value_as_concept_id", answer.text()), test, unit):
                yield codes.owned_by(owner, time)


def _moment(day: Array, moment: Array) -> Array:
    """The date is the required field. A time zone can move the datetime by a day, but no further."""
    return np.where(np.isnat(moment) | (abs(day_of(moment) - day_of(day)) > DAY), day, moment)


def _is_abnormal(cells: Cells) -> Array:
    value, low, high = map(cells.numbers, RESULT_AND_RANGE)
    return (value < low) | (value > high)


def _group(person: Table, name: str) -> Column:
    """A standard concept by its name, else the source's own word, else the concept's number."""
    concept = concepts(person[f"{name}_concept_id"])
    return concept.map(GROUP_NAMES.get).otherwise(person[f"{name}_source_value"].map(str.lower)).otherwise(concept)
