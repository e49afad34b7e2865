"""The one place where a source's rows are checked, ordered and joined into Records."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.arrays import Array, distinct_by_row, inverse_of, run_starts
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK, Column, id_order
from mlrl.sources.dates import DAY, NO_TIME, day_of, whole_years
from mlrl.sources.records import DESTINATION, Codes, Facts, Patients, Records, Visits
from mlrl.sources.settings import Feature, SourceSettings
from mlrl.sources.tokens import number_codes, text_codes

MAX_TOKENS_PER_VISIT = 2_000
OLDEST_AGE = 90  # de-identified data moves the births of older patients centuries back
DEATH_MARKERS = r"(^|[^a-z])(died|dead|death|deceased|expired?)([^a-z]|$)"
SEXES = {
    "f": "female",
    "woman": "female",
    "m": "male",
    "man": "male",
    "u": None,
    "unknown": None,
    "unknown/invalid": None,
}
CodeReaders = Mapping[str, Callable[[], list[Codes]]]


def make_visits(
    ids: pa.StringArray,
    patient: Array,
    admitted: Array,
    discharged: Array,
    *,
    died: Array | bool = False,
    inpatient: Array | bool = True,
    planned: Array | bool = False,
    readmitted: Array | bool = False,
    age: Array | float = np.nan,
) -> Visits:
    optional = (np.full(len(ids), value) for value in (died, inpatient, planned, readmitted, age))
    return Visits(ids, patient, admitted, discharged, *optional)


def unique_ids(column: Column) -> pa.StringArray:
    column = column.ids()
    column.check(np.bincount(column.rows)[column.rows] > 1, "is an id that stands in more than one row. Keep one row.")
    return column.text()


def plain_sex(column: Column) -> Column:
    return column.map(lambda sex: SEXES.get(sex.lower(), sex.lower()))


def died_during(visits: Visits, death: Array) -> Array:
    """For data with no marker of a fatal visit: whether the patient died on one of the visit's calendar days."""
    day = day_of(death)[visits.patient]
    return (day_of(visits.admitted) <= day) & (day <= day_of(np.fmax(visits.discharged, visits.admitted)))


def assemble(
    settings: SourceSettings, patients: Patients, visits: Visits, readers: CodeReaders, facts: Facts
) -> Records:
    """`readers` gives, for each feature that the source has, its codes by row of `visits`. Unused ones are not run."""
    usable = visits.patient != BLANK
    facts.exclude("visits of a patient who is not in the patient table", ~usable)
    if facts.dated:
        facts.exclude("visits with no admission time", usable & np.isnat(visits.admitted))
        usable &= ~np.isnat(visits.admitted)
    if not usable.any():
        reasons = "".join(f" Left out: {count:,} {reason}." for reason, count in facts.excluded.items())
        raise MlrlError(f"data={settings.name} holds no visit.{reasons} Check data.path.")
    facts.end, facts.icd10_mapped = settings.end, settings.icd_map is not None
    patient_order = id_order(patients.id)
    patients = patients.take(patient_order)
    visits = replace(visits, patient=inverse_of(patient_order)[visits.patient])
    visit_order = _time_order(visits, np.flatnonzero(usable))
    new_row = np.full(len(visits) + 1, BLANK, np.int32)  # the spare last element keeps BLANK blank
    new_row[visit_order] = np.arange(len(visit_order))
    patients, visits = _complete(patients, visits.take(visit_order), facts)

    derived = _derived_codes(patients, visits, facts)
    facts.features = _chosen_features(settings, {*readers, *derived})
    parts = []
    for feature in facts.features:
        for part in readers[feature]() if feature in readers else []:
            part = replace(part, visit=new_row[part.visit])
            facts.exclude(f"{feature} rows with no known visit", part.visit == BLANK)
            keep = (part.visit != BLANK) & part.token.filled
            if feature in ("encounter", "demographics"):
                fatal = part.token.matches(f"^{DESTINATION}:") & visits.died[part.visit]
                marker = keep & (fatal | part.token.matches(DEATH_MARKERS))
                facts.exclude("tokens that mark a death", marker)
                keep &= ~marker
            parts.append(part if keep.all() else part.take(keep))
        parts += derived[feature]() if feature in derived else []
    codes = Codes(
        np.concatenate([part.visit for part in parts]),
        Column.concatenate([part.token for part in parts]),
        np.concatenate([part.number for part in parts]),
    )
    if facts.dated and (unfinished := np.isnat(visits.discharged)).any():  # codes are known at discharge
        facts.exclude("tokens of a stay with no discharge", unfinished[codes.visit] & codes.token.filled)
        codes = codes.take(~unfinished[codes.visit])
    _check_visit_sizes(codes, visits)
    return Records(patients, visits, codes, facts)


def _time_order(visits: Visits, rows: Array) -> Array:
    rows = rows[id_order(visits.id.take(rows))]
    ended = np.fmax(visits.discharged, visits.admitted)  # a stay that "ends" early must not come before its own start
    unfinished = np.isnat(visits.discharged) & ~np.isnat(visits.admitted) & visits.inpatient
    if unfinished.any():  # such a stay follows every visit that began before it, and precedes the others
        by_start = np.argsort(visits.admitted, kind="stable")
        so_far = pd.Series(ended[by_start]).groupby(visits.patient[by_start]).cummax().to_numpy()
        ended = np.where(unfinished, so_far[inverse_of(by_start)], ended)
    return rows[np.lexsort((visits.admitted[rows].view(np.int64), ended[rows].view(np.int64), visits.patient[rows]))]


def _complete(patients: Patients, visits: Visits, facts: Facts) -> tuple[Patients, Visits]:
    facts.note("stays that end before they begin", visits.discharged < visits.admitted)
    fatal = np.flatnonzero(visits.died)
    fatal_discharge = np.full(len(patients), NO_TIME)
    np.fmin.at(fatal_discharge, visits.patient[fatal], np.fmax(visits.discharged, visits.admitted)[fatal])
    if facts.has_death_dates:
        facts.note(
            "deaths with no date, given their fatal visit's discharge",
            np.isnat(patients.death) & ~np.isnat(fatal_discharge),
        )
    patients = replace(
        patients,
        death=np.where(np.isnat(patients.death), fatal_discharge, patients.death),
        sex=plain_sex(patients.sex),
    )
    age = np.where(np.isnan(visits.age), whole_years(patients.birth[visits.patient], visits.admitted), visits.age)
    discharged = np.where(np.isnat(visits.discharged) & ~visits.inpatient, visits.admitted, visits.discharged)
    return patients, replace(visits, age=np.minimum(age, OLDEST_AGE), discharged=discharged)


def _derived_codes(patients: Patients, visits: Visits, facts: Facts) -> CodeReaders:
    rows = np.arange(len(visits), dtype=np.int32)

    def demographics() -> list[Codes]:
        known = patients.sex.filled[visits.patient]
        return [
            number_codes("age", rows, visits.age),
            text_codes("sex", rows[known], patients.sex[visits.patient[known]]),
        ]

    def encounter() -> list[Codes]:
        gap = np.where(run_starts(visits.patient), np.nan, (visits.admitted - np.roll(visits.discharged, 1)) / DAY)
        return [
            number_codes("length_of_stay", rows, np.maximum((visits.discharged - visits.admitted) / DAY, 0)),
            number_codes("days_since_last_visit", rows, np.maximum(gap, 0)),
            text_codes(
                "setting", rows[~visits.inpatient], Column.constant("outpatient", int((~visits.inpatient).sum()))
            ),
        ]

    known = {"demographics": patients.sex.filled.any() or not np.isnan(visits.age).all(), "encounter": facts.dated}
    return {reader.__name__: reader for reader in (demographics, encounter) if known[reader.__name__]}


def _chosen_features(settings: SourceSettings, present: set[str]) -> list[str]:
    available = [feature for feature in get_args(Feature) if feature in present]
    if missing := [feature for feature in settings.features if feature not in (*available, "all")]:
        raise MlrlError(
            f"data.features asks for {', '.join(missing)}, which this {settings.name} data lacks. "
            f"It has: {', '.join(available)}."
        )
    return [feature for feature in available if feature in settings.features or "all" in settings.features]


def _check_visit_sizes(codes: Codes, visits: Visits) -> None:
    crowded = (np.bincount(codes.visit, minlength=len(visits)) > MAX_TOKENS_PER_VISIT)[codes.visit]
    sizes = np.diff(distinct_by_row(codes.visit[crowded], codes.token.rows[crowded], len(visits))[1])
    if sizes.max() > MAX_TOKENS_PER_VISIT:
        raise MlrlError(
            f"Visit {visits.id[sizes.argmax()].as_py()!r} holds {sizes.max():,} distinct tokens; the limit is "
            f"{MAX_TOKENS_PER_VISIT:,}. Check the visit ids, or ask for less in data.features or data.code_level."
        )
