"""The Medical Event Data Standard, as the MIMIC_IV_MEDS and meds_etl converters spell it."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mlrl.arrays import Array, earliest_by, mask_of
from mlrl.errors import MlrlError
from mlrl.registry import SOURCES
from mlrl.sources import icd
from mlrl.sources.assemble import assemble
from mlrl.sources.codes import Codes, text_codes, timed_codes
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import parse_dates
from mlrl.sources.endings import ending_in_words
from mlrl.sources.meds_visits import Events, group_into_visits
from mlrl.sources.mimic import PLANNED_ADMISSIONS, MimicSource, is_outpatient, recognise_mimic
from mlrl.sources.records import DESTINATION, Metadata, Patients, Records, Visits, make_patients, make_visits
from mlrl.sources.scan import Table, scan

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


@SOURCES.register("meds")
class MedsSource(MimicSource):
    def read(self) -> Records:
        return _read(self)


def _read(settings: MimicSource) -> Records:
    root = settings.existing_path()
    shards = [root] if root.is_file() else sorted((root / "data").rglob("*.parquet"))
    if not shards:
        raise MlrlError(f"{root} has no Parquet shards under data/. Give the root of the MEDS data set as data.path.")
    table = scan(
        shards,
        [("subject_id", "patient_id"), "time", "code"],
        [("hadm_id", "visit_id"), "end"],
        encoding=settings.encoding,
        keep=("code", "|".join(KINDS.values())),
    )
    return _Meds(settings, table).records(root / "metadata")


class _Meds:
    def __init__(self, settings: MimicSource, table: Table) -> None:
        self.settings, self.code = settings, table["code"]
        self.kind = {name: self.code.matches(pattern) for name, pattern in KINDS.items()}
        self.metadata = Metadata(
            has_planned=bool(self.code[self.kind["admission"]].matches(PLANNED_ADMISSIONS).any()),
            fields={"age", "sex", "setting", "admission_type", DESTINATION},
        )
        self.metadata.excluded += Counter({"events of a kind that is not read, such as measurements": table.skipped})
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
        readers: dict[str, Callable[[], list[Codes]]] = {
            "diagnoses": self._diagnoses,
            "procedures": partial(self._coded, "procedures", icd.procedure_codes),
            "drugs": partial(self._coded, "drugs", partial(text_codes, "drug")),
            "encounter": self._encounter,
        }
        empty = [feature for feature in ("procedures", "drugs") if not self.kind[feature].any()]
        return assemble(self.settings, self._patients(), self._visits(), readers, self.metadata, empty)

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
        version = self._value("diagnoses", 0)[self.kind["diagnoses"]]
        return self._coded(
            "diagnoses", partial(icd.diagnosis_codes, version=version, settings=self.settings, metadata=self.metadata)
        )

    def _coded(self, feature: str, to_codes: Callable[[Array, Column], Codes]) -> list[Codes]:
        rows = self.kind[feature]
        return [timed_codes(to_codes, self.visit[rows], self._value(feature)[rows], self.events.time[rows])]

    def _encounter(self) -> list[Codes]:
        fields = {"admission": "admission_type", "discharge": DESTINATION}
        return [
            text_codes(field, self.visit[self.kind[kind]], self._value(kind)[self.kind[kind]])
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
