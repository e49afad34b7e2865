"""Recording what the training visits looked like, and holding new visits against it.

Data that lacks a field, or has one on another scale, is refused. Data that is only sicker is described.
"""

from collections.abc import Collection

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.cohort import SMALLEST_GROUP, Cohort
from mlrl.cohort.splits import TRAIN
from mlrl.cohort.vocabulary import VisitTokens, numeric_fields
from mlrl.errors import MlrlError
from mlrl.scoring.card import Profile, Spread
from mlrl.sources.records import Records

DIAGNOSIS_FIELDS = ("icd9", "icd10", "condition", "code")
FEATURE_OF_FIELD = dict.fromkeys(DIAGNOSIS_FIELDS, "diagnoses") | {
    **dict.fromkeys(["icd9proc", "icd10pcs", "procedure"], "procedures"),
    "drug": "drugs",
    "abnormal_lab": "labs",
}
FROM_DATES = ("age", "length_of_stay", "days_since_last_visit")  # whose units are ours
MAY_BE_ABSENT = ("days_since_last_visit", "setting")  # as with first visits, or with inpatient stays alone
FEWEST_PATIENTS = 20  # for a judgement on the data as a whole
COMMON_SHARE, PROFILED_TOKENS, SHIFTS_NAMED = 0.05, 300, 5
ACCEPT = "If the data is right, add accept_fields=[{}]."


def fit_profile(cohort: Cohort) -> Profile:
    tokens, training, codes = cohort.tokens, cohort.training_visits, cohort.records.codes
    by_field = visits_by_field(tokens)
    coded = by_field.get("diagnoses", np.zeros_like(training))[cohort.samples.last[cohort.rows(TRAIN)]]
    shares = tokens.counts(training) / training.sum()
    commonest = np.argsort(-shares, kind="stable")[: min(PROFILED_TOKENS, np.count_nonzero(shares))]
    return Profile(
        coded_share=coded.mean(),
        outpatient_share=(~cohort.records.visits.inpatient[training]).mean(),
        field_shares={field: held[training].mean() for field, held in by_field.items() if held[training].any()},
        token_shares=dict(zip(tokens.names.take(commonest).to_pylist(), shares[commonest].round(4), strict=True)),
        numbers={
            field: _spread(codes.number[rows]) for field, rows in numeric_fields(cohort.records, training).items()
        },
    )


def visits_by_field(tokens: VisitTokens) -> dict[str, Array]:
    """For each field, a mask of the visits that have it. All systems of one kind of code count as one field."""
    fields = [FEATURE_OF_FIELD.get(field, field) for field in tokens.fields]
    names, position = np.unique(np.array(fields, str), return_inverse=True)
    held = np.zeros((len(names), len(tokens.sizes)), bool)
    held[position[tokens.ids], np.repeat(np.arange(len(tokens.sizes)), tokens.sizes)] = True
    return dict(zip(names.tolist(), held, strict=True))


def check_fields(profile: Profile, records: Records, tokens: VisitTokens, accepted: Collection[str]) -> None:
    """Refuses data that has no column for a common field, or in which one is blank too often for chance."""
    if unknown := set(accepted) - {*profile.field_shares, *profile.numbers}:
        raise MlrlError(f"accept_fields names {min(unknown)}; the model has {', '.join(sorted(profile.field_shares))}.")
    present = {field for field, held in visits_by_field(tokens).items() if held.any()}
    patients = _patient_count(records, ~records.open_stays)
    missing = []
    for field, share in profile.field_shares.items():
        no_column = field not in (*records.facts.fields, *FEATURE_OF_FIELD.values()) and share >= COMMON_SHARE
        always_blank = patients >= FEWEST_PATIENTS and (1 - share) ** patients < 1e-6
        if (no_column or always_blank) and field not in (*present, *accepted, *MAY_BE_ABSENT):
            missing.append(field)
    if missing:
        raise MlrlError(
            f"The model was trained with {', '.join(missing)}, which this data lacks. Add, fill or name those columns. "
            + ACCEPT.format(",".join(missing))
        )


def check_scales(profile: Profile, records: Records, accepted: Collection[str]) -> None:
    """Refuses a field whose values as a whole are a multiple of the training values, as under another unit."""
    for field, (spread, rows) in _measured_fields(profile, records, accepted).items():
        values, median = records.codes.number[rows], spread.quartiles[1]
        if _patient_count(records, records.codes.visit[rows]) < FEWEST_PATIENTS // 2 or median <= 0:
            continue
        quartiles = np.quantile(values, [0.25, 0.5, 0.75])
        out_of_range = (quartiles[0] > spread.high and quartiles[1] >= 2 * median) or (
            quartiles[2] < spread.low and quartiles[1] <= median / 2
        )
        # A skewed field's range is too wide to leave, but illness does not move all of its quartiles so far.
        trained = np.array(spread.quartiles)
        multiplied = min(trained[0], quartiles[0]) > 0 and (
            all(quartiles >= 7 * trained) or all(quartiles <= trained / 7)
        )
        if out_of_range or multiplied:
            raise MlrlError(
                f"{field} seems to be on another scale: its median is {quartiles[1]:g} here, and was {median:g} in "
                f"training. Convert it to the training data's unit. {ACCEPT.format(field)}"
            )


def wild_values(profile: Profile, records: Records, accepted: Collection[str]) -> dict[str, Array]:
    """For each field, the visits with a value that no illness explains. It is judged alone, whoever else is scored."""
    wild = {}
    for field, (spread, rows) in _measured_fields(profile, records, accepted).items():
        if spread.low > 0:
            margin = max(4, (spread.high / spread.low) ** 2)
            values = records.codes.number[rows]
            beyond = (values > spread.high * margin) | ((values > 0) & (values < spread.low / margin))
            wild[field] = records.codes.visit[rows[beyond]]
    return {field: visits for field, visits in wild.items() if len(visits)}


def shifts(profile: Profile, records: Records, tokens: VisitTokens) -> list[str]:
    """Sentences on what is clearly more or less usual here than in training."""
    ended, found = ~records.open_stays, []
    if profile.outpatient_share >= COMMON_SHARE and "setting" not in records.facts.fields:
        found.append("The training data marked outpatient visits. This does not, so every visit is read as a stay.")
    moved = []
    for field, rows in numeric_fields(records, ended).items():
        if field in profile.numbers and _patient_count(records, records.codes.visit[rows]) >= FEWEST_PATIENTS:
            lower, trained, upper = profile.numbers[field].quartiles
            median = np.median(records.codes.number[rows])
            error = 2 / np.sqrt(_patient_count(records, records.codes.visit[rows]))  # twice a median's, in these units
            if abs(median - trained) > (0.25 + error) * (upper - lower):
                moved.append(f"{field} {median:g} (from {trained:g})")
    if moved:
        found.append(f"These medians have shifted since training: {', '.join(moved)}.")
    return found + _token_shifts(profile, records, tokens)


def _token_shifts(profile: Profile, records: Records, tokens: VisitTokens) -> list[str]:
    ended = ~records.open_stays
    patients = _patient_count(records, ended)
    if patients < FEWEST_PATIENTS:
        return []
    shares = dict(zip(tokens.names.to_pylist(), tokens.counts(ended) / ended.sum(), strict=True))
    sizes = {}
    for token, trained in profile.token_shares.items():
        share = shares.get(token, 0.0)
        size = 2 * (np.arcsin(np.sqrt(share)) - np.arcsin(np.sqrt(trained)))  # Cohen's h
        describes_enough = max(share, trained) * patients >= SMALLEST_GROUP
        if (
            abs(size) > max(0.2, 4 / np.sqrt(patients))
            and describes_enough
            and token.partition(":")[0] not in profile.numbers
        ):
            sizes[token] = size
    largest = sorted(sizes, key=lambda token: -abs(sizes[token]))
    by_direction = {
        "Commoner": [token for token in largest if sizes[token] > 0][:SHIFTS_NAMED],
        "Rarer": [token for token in largest if sizes[token] < 0][:SHIFTS_NAMED],
    }
    return [f"{word} here than in training: {', '.join(named)}." for word, named in by_direction.items() if named]


def _measured_fields(profile: Profile, records: Records, accepted: Collection[str]) -> dict[str, tuple[Spread, Array]]:
    """The fields whose unit is the user's, each with its training spread and its rows among the codes."""
    present = numeric_fields(records, np.ones(len(records.visits), bool))
    checked = set(profile.numbers) - {*FROM_DATES, *accepted}
    return {field: (profile.numbers[field], rows) for field, rows in present.items() if field in checked}


def _spread(values: Array) -> Spread:
    low, *quartiles, high = (float(f"{value:.6g}") for value in np.quantile(values, [0.01, 0.25, 0.5, 0.75, 0.99]))
    return Spread.model_validate({"low": low, "quartiles": quartiles, "high": high})


def _patient_count(records: Records, visits: Array) -> int:
    """`visits` is a mask or rows."""
    return int(np.count_nonzero(np.bincount(records.visits.patient[visits])))
