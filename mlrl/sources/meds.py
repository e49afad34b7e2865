"""The Medical Event Data Standard, as the MIMIC_IV_MEDS and meds_etl converters spell it."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlrl.arrays import Array
from mlrl.errors import MlrlError
from mlrl.sources import icd
from mlrl.sources.assemble import assemble, died_during, make_visits
from mlrl.sources.column import BLANK, Column
from mlrl.sources.dates import NO_TIME, day_of, parse_dates
from mlrl.sources.records import DESTINATION, Codes, Facts, Patients, Records, Visits
from mlrl.sources.scan import Table, scan
from mlrl.sources.settings import SourceSettings
from mlrl.sources.tokens import PLANNED_ADMISSIONS, known_by_discharge, text_codes

Settings = SourceSettings
# The last group of each pattern is the event's value.
KINDS = {
    "birth": r"^(MEDS_BIRTH)$",
    "death": r"^(MEDS_DEATH)$",
    "sex": r"^(?:GENDER//|MIMIC_IV_Gender/|Gender/)(.+)",
    "admission": r"^(?:HOSPITAL_ADMISSION(?://|$)|MIMIC_IV_Admission/|Visit/)(.*?)(?://.*)?$",
    "discharge": r"^(?:HOSPITAL_DISCHARGE(?://|$)|MIMIC_IV_Discharge_Location/)(.*)",
    "diagnoses": r"^(?:DIAGNOSIS//ICD//|ICD)(9|10)(?://|CM/|/)(.+)",
    "procedures": r"^(?:PROCEDURE//ICD//\d+//|ICD9Proc/|ICD10PCS/)(.+)",
    "drugs": r"^(?:MEDICATION//START//|MIMIC_IV_Drug/|NDC/|RxNorm/)(.+)",
}
INPATIENT, FATAL = r"^(HOSPITAL_ADMISSION|MIMIC_IV_Admission|Visit/(ER)?IP$)", r"/(DIED|DEAD/EXPIRED|EXPIRED)$"


def read(settings: SourceSettings) -> Records:
    root = settings.existing_path()
    shards = [root] if root.is_file() else sorted((root / "data").rglob("*.parquet"))
    if not shards:
        raise MlrlError(f"{root} has no Parquet shards under data/. Give the root of the MEDS data set as data.path.")
    table = scan(
        shards,
        [("subject_id", "patient_id"), "time", "code"],
        [("hadm_id", "visit_id"), "end"],
        keep=("code", "|".join(KINDS.values())),
    )
    return _Meds(settings, table).records(root / "metadata" / "codes.parquet")


class _Meds:
    def __init__(self, settings: SourceSettings, table: Table) -> None:
        self.settings, self.code = settings, table["code"]
        self.kind = {name: self.code.matches(pattern) for name, pattern in KINDS.items()}
        self.subject, self.visit_id = table["subject_id"].ids(), table["hadm_id"].ids(optional=True)
        self.time, self.end = parse_dates([table["time"], table["end"]], settings.day_first)
        self.facts = Facts(has_planned=bool(self.code[self.kind["admission"]].matches(PLANNED_ADMISSIONS).any()))
        self.facts.excluded += Counter({"events of a kind that is not read, such as measurements": table.skipped})

    def records(self, dictionary: Path) -> Records:
        sex = self._value("sex")
        sex_of = np.full(len(self.subject.values), BLANK)
        sex_of[self.subject.rows[self.kind["sex"]]] = sex.rows[self.kind["sex"]]
        birth, death = (self._earliest(self.subject.rows, len(sex_of), self.kind[kind]) for kind in ("birth", "death"))
        patients = Patients(self.subject.values, birth, replace(sex, rows=sex_of), death)
        self.visits = self._visits(death)
        readers: dict[str, Callable[[], list[Codes]]] = {"diagnoses": self._diagnoses, "encounter": self._encounter}
        readers |= {
            kind: reader
            for kind, reader in (("procedures", self._procedures), ("drugs", self._drugs))
            if self.kind[kind].any()
        }
        if dictionary.exists():
            self._name(scan(dictionary, ["code"], ["description"]))
        return assemble(self.settings, patients, self.visits, readers, self.facts)

    def _value(self, kind: str, group: int = -1) -> Column:
        pattern = re.compile(KINDS[kind], re.IGNORECASE)
        return self.code.map(lambda code: (match.groups()[group] or None) if (match := pattern.match(code)) else None)

    def _earliest(self, owner: Array, count: int, events: Array) -> Array:
        times = np.full(count, NO_TIME)
        np.fmin.at(times, owner[events], self.time[events])
        return times

    def _visits(self, death: Array) -> Visits:
        """Group events by patient and visit id, or by patient and day where the data has no visit ids."""
        admission, discharge, diagnosis = (self.kind[kind] for kind in ("admission", "discharge", "diagnoses"))
        by_day = not self.visit_id.filled[diagnosis].any()
        label = Column.of(pa.array(day_of(self.time), from_pandas=True).cast(pa.string())) if by_day else self.visit_id
        keys = self.subject.rows.astype(np.int64) * (len(label.values) + 1) + label.rows + 1
        if by_day:
            keys = self._with_stays_joined(keys)
        founding = np.flatnonzero((admission | discharge | diagnosis) & label.filled)
        founding = founding[np.argsort(self.time[founding], kind="stable")]
        distinct, first = np.unique(keys[founding], return_index=True)
        self.visit = pd.Index(distinct).get_indexer(keys)
        admission, discharge, diagnosis = (
            events & (self.visit != BLANK) for events in (admission, discharge, diagnosis)
        )

        def latest(events: Array, times: Array) -> Array:
            result = np.full(len(distinct), NO_TIME)
            np.fmax.at(result, self.visit[events], times[events])
            return result

        def holds(events: Array) -> Array:
            return np.bincount(self.visit[events], minlength=len(distinct)) > 0

        admitted = self._earliest(self.visit, len(distinct), admission)
        admitted = np.where(
            np.isnat(admitted), self._earliest(self.visit, len(distinct), diagnosis | discharge), admitted
        )
        discharged = np.fmax(latest(discharge, self.time), latest(admission, self.end))
        discharged = np.where(np.isnat(discharged), latest(diagnosis, self.time), discharged)
        first = founding[first]
        ids = label[first].text()
        stays = (admission & self.code.matches(INPATIENT)) | discharge
        visits = make_visits(
            pc.binary_join_element_wise(self.subject[first].text(), ids, "/") if by_day else ids,
            self.subject.rows[first],
            admitted,
            discharged,
            died=holds(discharge & self.code.matches(FATAL)),
            inpatient=holds(stays) if (admission | discharge).any() else True,
            planned=holds(admission & self.code.matches(PLANNED_ADMISSIONS)),
        )
        return visits if visits.died.any() else replace(visits, died=died_during(visits, death))

    def _with_stays_joined(self, keys: Array) -> Array:
        """Give every event from an admission to the day of its discharge one key, whatever its own day."""
        admission, discharge = self.kind["admission"], self.kind["discharge"]
        bounds = np.flatnonzero((admission | discharge) & ~np.isnat(self.time))
        bounds = bounds[np.lexsort((admission[bounds], self.time[bounds], self.subject.rows[bounds]))]
        following = np.roll(bounds, -1)
        closed = (
            discharge[following]
            & (self.subject.rows[following] == self.subject.rows[bounds])
            & (self.time[following] >= self.time[bounds])
        )
        end = np.where(closed & np.isnat(self.end[bounds]), self.time[following], self.end[bounds])
        stay = admission[bounds] & ~np.isnat(end)
        if not stay.any():
            return keys
        stays = pd.DataFrame(
            {"subject": self.subject.rows[bounds], "time": self.time[bounds], "end": end, "stay": bounds}
        )[stay]
        events = pd.DataFrame({"subject": self.subject.rows, "time": self.time}).dropna().reset_index()
        joined = pd.merge_asof(events.sort_values("time"), stays.sort_values("time"), on="time", by="subject").dropna()
        joined = joined[day_of(joined["time"].to_numpy()) <= day_of(joined["end"].to_numpy())]
        keys = keys.copy()
        keys[joined["index"]] = -1 - joined["stay"].to_numpy(np.int64)
        return keys

    def _known(self, feature: str) -> Array:
        rows = np.flatnonzero(self.kind[feature])
        return rows[known_by_discharge(feature, self.visit[rows], self.time[rows], self.visits, self.facts)]

    def _diagnoses(self) -> list[Codes]:
        if not self.kind["diagnoses"].any():
            raise MlrlError("The MEDS data has no diagnosis spelled like DIAGNOSIS//ICD//9//4280 or ICD9CM/428.0.")
        rows = self._known("diagnoses")
        code, version = self._value("diagnoses")[rows], self._value("diagnoses", 0)[rows]
        return [icd.diagnosis_codes(self.visit[rows], code, version, self.settings, self.facts)]

    def _procedures(self) -> list[Codes]:
        rows = self._known("procedures")
        return [icd.procedure_codes(self.visit[rows], self._value("procedures")[rows], self.settings.code_level)]

    def _drugs(self) -> list[Codes]:
        rows = self._known("drugs")
        return [text_codes("drug", self.visit[rows], self._value("drugs")[rows])]

    def _encounter(self) -> list[Codes]:
        fields = {"admission": "admission_type", "discharge": DESTINATION}
        return [
            text_codes(field, self.visit[self.kind[kind]], self._value(kind)[self.kind[kind]])
            for kind, field in fields.items()
        ]

    def _name(self, dictionary: Table) -> None:
        entries, level = [], self.settings.code_level
        for code, title in zip(
            dictionary["code"].text().to_pylist(), dictionary["description"].text().to_pylist(), strict=True
        ):
            if match := re.match(KINDS["diagnoses"], code or ""):
                bare = match[2].replace(".", "")
                entries.append((icd.diagnosis_token(bare, int(match[1]), level), bare, title))
            elif match := re.match(KINDS["procedures"], code or ""):
                entries.append((icd.procedure_token(match[1], level), match[1].replace(".", ""), title))
        self.facts.names |= icd.token_names(entries)
