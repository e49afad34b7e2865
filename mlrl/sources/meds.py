"""The Medical Event Data Standard, as the MIMIC_IV_MEDS and meds_etl converters spell it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mlrl.arrays import Array, earliest_by, mask_of
from mlrl.errors import MlrlError
from mlrl.registry import SOURCES
from mlrl.sources import icd
from mlrl.sources.assemble import assemble
from mlrl.sources.batches import Spellings
from mlrl.sources.codes import Codes, Owner, code_of, rows_of, text_codes
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import StreamedDates, parse_dates
from mlrl.sources.endings import ending_in_words
from mlrl.sources.features import CodeReader
from mlrl.sources.lab_results import ResultReader, codes_of_tests
from mlrl.sources.measurements import FIELD
from mlrl.sources.meds_visits import Events, group_into_visits
from mlrl.sources.mimic import GROUPS, PLANNED_ADMISSIONS, MimicSource, groups_in, is_outpatient, recognise_mimic
from mlrl.sources.owners import Owners
from mlrl.sources.records import DESTINATION, Metadata, Patients, Records, Visits, make_patients, make_visits
from mlrl.sources.scan import Cells, Table, scan, stream

# The last group of each pattern is the event's value.
KINDS = {
    "birth": r"^(MEDS_BIRTH)",
    "death": r"^(MEDS_DEATH)",
    "sex": r"^(?:GENDER//|MIMIC_IV_Gender/|Gender/)(.+)",
    "admission": r"^(?:HOSPITAL_ADMISSION(?://|$)|MIMIC_IV_Admission/|Visit/)(.*?)(?://.*)?$",
    "discharge": r"^(?:HOSPITAL_DISCHARGE(?://|$)|MIMIC_IV_Discharge_Location/)(.*)",
    "diagnoses": r"^(?:DIAGNOSIS//ICD//|ICD)(9|10)(?://|CM/|/)(.+)",
    "procedures": r"^(?:PROCEDURE//ICD//\d+//|ICD9Proc/|ICD10PCS/)(.+)",
    "drugs": r"^(?:MEDICATION//START//|MIMIC_IV_Drug/|NDC/|RxNorm/)(.+)",
}
INPATIENT = r"^(HOSPITAL_ADMISSION|MIMIC_IV_Admission|Visit/(ER)?IP$)"
ANY_KIND = "|".join(KINDS.values())
# Any other event with a value is a measurement. Its code may hold a unit, as in LAB//50912//mg/dL.
TEST_AND_UNIT = re.compile(r"(?:LAB//|MIMIC_IV_LABITEM/)(.+?)(?://(?:UNK|(.*)))?")
REQUIRED: list[Spellings] = [("subject_id", "patient_id"), "time", "code"]
VISIT_ID = ("hadm_id", "visit_id")
RESULTS = ["numeric_value", "text_value"]


@SOURCES.register("meds")
class MedsSource(MimicSource):
    def read(self) -> Records:
        root = self.existing_path()
        shards = [root] if root.is_file() else sorted((root / "data").rglob("*.parquet"))
        if not shards:
            raise MlrlError(
                f"{root} has no Parquet shards under data/. Give the root of the MEDS data set as data.path."
            )
        return _Meds(self, shards).records(root / "metadata")


class _Meds:
    def __init__(self, settings: MimicSource, shards: list[Path]) -> None:
        self.settings, self.shards, self.has_results = settings, shards, False
        self.metadata = Metadata(fields={"age", "sex", "setting", "admission_type", DESTINATION})
        optional = [VISIT_ID, "end", *GROUPS, *RESULTS]
        self.table = table = scan(shards, REQUIRED, optional, encoding=settings.encoding, keep=self._is_of_a_kind)
        self.code = table["code"]
        self.kind = {name: self.code.matches(pattern) for name, pattern in KINDS.items()}
        self.metadata.has_planned = bool(self.code[self.kind["admission"]].matches(PLANNED_ADMISSIONS).any())
        time, end = parse_dates([table["time"], table["end"]], settings, self.metadata)
        self.events = Events(
            subject=table["subject_id"].ids(),
            visit_id=table["hadm_id"].ids(optional=True),
            time=time,
            end=end,
            begins_visit=self.kind["admission"],
            begins_stay=self.kind["admission"] & self.code.matches(INPATIENT),
            ends_stay=self.kind["discharge"],
            diagnosis=self.kind["diagnoses"],
        )

    def records(self, folder: Path) -> Records:
        if self.code.matches("^MIMIC_IV_").any():
            recognise_mimic("MIMIC-IV", self.metadata)
        if (folder / "dataset.json").exists():
            described = (folder / "dataset.json").read_text(encoding="utf-8", errors="replace")
            recognise_mimic("".join(re.findall(r'"dataset_name"\s*:\s*"([^"]*)', described)), self.metadata)
        if (folder / "codes.parquet").exists():
            self._name(scan(folder / "codes.parquet", ["code"], ["description"]))
        readers: dict[str, CodeReader] = {
            "diagnoses": self._diagnoses,
            "procedures": lambda: self._coded("procedures", icd.procedure_codes(self._values_of("procedures"))),
            "drugs": self._drugs,
            "measurements": lambda: self._measurements(Owners(patients, visits)),
            "encounter": self._encounter,
        }
        present = {feature: bool(self.kind[feature].any()) for feature in ("diagnoses", "procedures", "drugs")}
        present |= {"measurements": self.has_results}
        empty = [feature for feature in present if not present[feature]]
        patients, visits = self._patients(), self._visits()
        return assemble(self.settings, patients, visits, readers, self.metadata, empty)

    def _is_of_a_kind(self, cells: Cells) -> Array:
        """A mask of the events that make up patients and visits. Measurements are read in a pass of their own."""
        of_a_kind = cells["code"].matches(ANY_KIND)
        has_result = np.logical_or.reduce(
            [np.asarray(cells.batch[name].is_valid()) for name in RESULTS if name in cells]
        )
        self.has_results |= bool((has_result & ~of_a_kind).any())
        self.metadata.exclude("events of a kind that is not read", ~of_a_kind & ~has_result)
        return of_a_kind

    def _values_of(self, kind: str) -> Column:
        return self._value(kind)[self.kind[kind]]

    def _value(self, kind: str, group: int = -1) -> Column:
        pattern = re.compile(KINDS[kind], re.IGNORECASE)

        def value_of(code: str) -> str | None:
            match = pattern.match(code)
            return (match.groups()[group] or None) if match else None

        return self.code.map(value_of)

    def _patients(self) -> Patients:
        subject, count = self.events.subject.rows, len(self.events.subject.values)
        sex, sex_of = self._value("sex"), np.full(count, BLANK)
        sex_of[subject[self.kind["sex"]]] = sex.rows[self.kind["sex"]]
        birth, death = (
            earliest_by(subject[self.kind[kind]], self.events.time[self.kind[kind]], count)
            for kind in ("birth", "death")
        )
        dead = mask_of(subject[self.kind["death"]], count)
        return make_patients(self.events.subject.values, birth, replace(sex, rows=sex_of), death, dead=dead)

    def _visits(self) -> Visits:
        """Also gives each event its visit, in `self.visit`."""
        found = group_into_visits(self.events)
        self.visit = found.of_event
        discharge = self.kind["discharge"] & (self.visit != BLANK)
        ending = ending_in_words(self._value("discharge")[discharge]).by_visit(self.visit[discharge], len(found.id))
        inpatient = found.holds(self.events.begins_stay | self.events.ends_stay) | (not self._marks_admissions())
        return make_visits(
            found.id,
            found.subject,
            found.admitted,
            ending.discharges(found.discharged),
            died=ending.died,
            survived=ending.survived,
            inpatient=inpatient & ~found.holds(is_outpatient(self._value("admission"), self.settings)),
            planned=found.holds(self.kind["admission"] & self.code.matches(PLANNED_ADMISSIONS)),
            groups={
                name: found.value_in(column, self.kind["admission"]) for name, column in groups_in(self.table).items()
            },
        )

    def _marks_admissions(self) -> bool:
        """Some converters write no admission events at all, and then every visit is a stay."""
        marks = (self.kind["admission"] | self.kind["discharge"]).any() or self.settings.conventions.marks_admissions
        self.metadata.observe(marks_admissions=bool(marks))
        if not marks:
            self.metadata.notes.append(
                "This data has no admission events, so every visit is read as an inpatient stay."
            )
        return bool(marks)

    def _diagnoses(self) -> list[Codes]:
        if not self.kind["diagnoses"].any():
            raise MlrlError("The MEDS data has no diagnosis spelled like DIAGNOSIS//ICD//9//4280 or ICD9CM/428.0.")
        rows = self.kind["diagnoses"]
        code, version = self._values_of("diagnoses"), self._value("diagnoses", 0)[rows]
        return self._coded(
            "diagnoses", icd.diagnosis_codes(self.visit[rows], code, version, self.settings, self.metadata)
        )

    def _drugs(self) -> list[Codes]:
        drug = self._values_of("drugs")
        return self._coded("drugs", text_codes("drug", rows_of(drug), drug))

    def _coded(self, kind: str, codes: Codes) -> list[Codes]:
        """`codes` are by row among the events of this kind."""
        rows, events = self.kind[kind], self.events
        patient = np.where(events.visit_id.filled, BLANK, events.subject.rows)
        return [codes.owned_by(Owner(self.visit[rows], patient[rows]), events.time[rows])]

    def _measurements(self, owners: Owners) -> Iterator[Codes]:
        dates = StreamedDates(self.settings, self.metadata)
        results = ResultReader(RESULTS, self.settings, self.metadata)
        for batch in stream(self.shards, REQUIRED, [VISIT_ID, "unit", *RESULTS], encoding=self.settings.encoding):
            cells = batch.where(~batch["code"].matches(ANY_KIND))
            test, unit = codes_of_tests(cells["code"].map(_test_in)), cells["code"].map(_unit_in)
            owner, time = owners.find(cells, "hadm_id", "subject_id"), dates(cells, "time")
            for codes in results.codes(cells, test, unit.otherwise(cells["unit"])):
                yield codes.owned_by(owner, time)

    def _encounter(self) -> list[Codes]:
        fields = {"admission": "admission_type", "discharge": DESTINATION}
        return [
            replace(
                text_codes(field, self.visit[self.kind[kind]], self._values_of(kind)), from_start=kind == "admission"
            )
            for kind, field in fields.items()
        ]

    def _name(self, dictionary: Table) -> None:
        titled = dictionary.where(dictionary["code"].filled & dictionary["description"].filled)
        for code, title in zip(
            titled["code"].text().to_pylist(), titled["description"].text().to_pylist(), strict=True
        ):
            if match := re.match(KINDS["diagnoses"], code):
                self.metadata.names[icd.diagnosis_code(match[2], int(match[1]))] = title
            elif match := re.match(KINDS["procedures"], code):
                version = 10 if re.match(r"PROCEDURE//ICD//10|ICD10", code) else 9
                self.metadata.names[icd.procedure_code(match[1], version)] = title
            elif _test_in(code) != code:
                self.metadata.names[code_of(FIELD, _test_in(code))] = title


def _test_in(code: str) -> str:
    match = TEST_AND_UNIT.fullmatch(code)
    return match[1] if match else code


def _unit_in(code: str) -> str | None:
    match = TEST_AND_UNIT.fullmatch(code)
    return match[2] if match else None
