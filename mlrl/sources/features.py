"""Which features are read from a source, and which of their codes a model may see."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import get_args

import numpy as np

from mlrl.arrays import Array, distinct_by_row, run_starts
from mlrl.errors import MlrlError
from mlrl.sources.column import BLANK, Column
from mlrl.sources.endings import marks_death
from mlrl.sources.records import DESTINATION, Codes, Facts, Patients, TimedCodes, Visits
from mlrl.sources.settings import Feature, SourceSettings
from mlrl.sources.times import days_between, end_of_day, known_at
from mlrl.sources.tokens import UNREADABLE_CODE, number_codes, text_codes

MAX_TOKENS_PER_VISIT = 2_000
BILLED = ("diagnoses", "procedures")  # these are coded when the visit is closed, and their clock times say little
CodeReaders = Mapping[str, Callable[[], list[Codes]]]
Parts = dict[str, list[Codes]]  # by feature


def choose_features(
    settings: SourceSettings,
    readers: CodeReaders,
    empty: Collection[str],
    patients: Patients,
    visits: Visits,
    facts: Facts,
) -> list[str]:
    """The features to read, in a fixed order. One that the source has no place for is refused."""
    possible, present = set(readers), set(readers) - set(empty)
    if facts.dated:
        facts.fields.add("length_of_stay")
        possible.add("encounter")
        present.add("encounter")
    if facts.fields & {"age", "sex"}:
        possible.add("demographics")
    if patients.sex.filled.any() or not np.isnan(visits.age).all():
        present.add("demographics")
    available = [feature for feature in get_args(Feature) if feature in present]
    if missing := [feature for feature in settings.features if feature not in (*possible, "all")]:
        raise MlrlError(
            f"data.features asks for {', '.join(missing)}, which this {settings.name} data lacks. "
            f"It has: {', '.join(available)}."
        )
    wanted = {*settings.features, *(available if "all" in settings.features else [])}
    facts.unread_features = [feature for feature in available if feature not in wanted]
    return [feature for feature in get_args(Feature) if feature in wanted]


def join_codes(
    settings: SourceSettings, parts: Parts, patients: Patients, visits: Visits, facts: Facts
) -> tuple[Visits, Codes]:
    """The codes of all features that were known when their visit ended, and the visits with their `unread_codes`."""
    kept: list[Codes] = []
    for feature, read in parts.items():
        usable = [_known_by_discharge(feature, part, visits, facts) for part in read]
        if feature == "demographics":
            usable = _without_death_marks(usable, visits, facts) + _age_and_sex(patients, visits)
        if feature == "encounter":
            usable = _without_death_marks(usable, visits, facts) + (_from_dates(visits) if facts.dated else [])
        if any(part.token.filled.any() for part in usable):
            facts.features.append(feature)
        elif feature in settings.features:
            facts.untrainable.append(f"data.features asks for {feature}, but no visit in this data has any.")
        kept += usable
    codes = Codes(
        np.concatenate([part.visit for part in kept]),
        Column.concatenate([part.token for part in kept]),
        np.concatenate([part.number for part in kept]),
    )
    unreadable = codes.token.among([UNREADABLE_CODE])
    unread_codes = np.bincount(codes.visit[unreadable], minlength=len(visits))
    too_early = (np.isnat(visits.discharged) & facts.dated)[codes.visit]  # codes are known at discharge
    facts.exclude(
        "tokens of a stay with no discharge", _distinct_tokens(codes, too_early & ~unreadable, len(visits))[0] >= 0
    )
    if unreadable.any() or too_early.any():
        codes = codes.take(~unreadable & ~too_early)
    codes = replace(codes, token=codes.token.map(lambda token: None if token == UNREADABLE_CODE else token))
    _check_visit_sizes(codes, visits)
    return replace(visits, unread_codes=unread_codes), codes


def _known_by_discharge(feature: str, part: Codes, visits: Visits, facts: Facts) -> Codes:
    facts.exclude(f"{feature} rows with no known visit", part.visit == BLANK)
    keep = (part.visit != BLANK) & part.token.filled
    if isinstance(part, TimedCodes):
        deadline = end_of_day(visits.discharged) if feature in BILLED else known_at(visits.discharged)
        late = keep & (part.time > deadline[part.visit])
        facts.exclude(f"{feature} rows dated after their visit's discharge", late)
        keep &= ~late
    untimed = Codes(part.visit, part.token, part.number)
    return untimed if keep.all() else untimed.take(keep)


def _without_death_marks(parts: list[Codes], visits: Visits, facts: Facts) -> list[Codes]:
    """A fatal stay's destination gives its outcome away however it is spelled, and so does a word for death."""
    marked, kept = np.zeros(len(visits), bool), []
    for part in parts:
        value = part.token.map(lambda token: token.partition(":")[2])
        mark = marks_death(value) | (part.token.matches(f"^{DESTINATION}:") & visits.died[part.visit])
        marked[part.visit[mark]] = True
        kept.append(part.take(~mark))
    facts.exclude("tokens that mark a death", marked)
    return kept


def _age_and_sex(patients: Patients, visits: Visits) -> list[Codes]:
    rows = np.arange(len(visits), dtype=np.int32)
    known = patients.sex.filled[visits.patient]
    return [number_codes("age", rows, visits.age), text_codes("sex", rows[known], patients.sex[visits.patient[known]])]


def _from_dates(visits: Visits) -> list[Codes]:
    rows = np.arange(len(visits), dtype=np.int32)
    admitted, discharged = (
        np.where(visits.misdated, np.datetime64("NaT"), times) for times in (visits.admitted, visits.discharged)
    )
    gap = np.where(run_starts(visits.patient), np.nan, days_between(np.roll(discharged, 1), admitted))
    outpatient = rows[~visits.inpatient]
    return [
        number_codes("length_of_stay", rows, days_between(admitted, discharged)),
        number_codes("days_since_last_visit", rows, np.maximum(gap, 0)),
        text_codes("setting", outpatient, Column.constant("outpatient", len(outpatient))),
    ]


def _distinct_tokens(codes: Codes, chosen: Array, visit_count: int) -> tuple[Array, Array]:
    return distinct_by_row(codes.visit[chosen], codes.token.rows[chosen], visit_count)


def _check_visit_sizes(codes: Codes, visits: Visits) -> None:
    crowded = (np.bincount(codes.visit, minlength=len(visits)) > MAX_TOKENS_PER_VISIT)[codes.visit]
    sizes = np.diff(_distinct_tokens(codes, crowded, len(visits))[1])
    if sizes.max() > MAX_TOKENS_PER_VISIT:
        raise MlrlError(
            f"Visit {visits.id[sizes.argmax()].as_py()!r} holds {sizes.max():,} distinct tokens; the limit is "
            f"{MAX_TOKENS_PER_VISIT:,}. Check the visit ids, or ask for less in data.features or data.code_level."
        )
