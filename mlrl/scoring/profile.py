"""Recording what the training visits looked like, and refusing new data with a field missing or rescaled."""

from collections.abc import Collection

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.splits import TRAIN
from mlrl.cohort.vocabulary import VisitTokens, numeric_fields
from mlrl.errors import MlrlError
from mlrl.scoring.card import Profile, Scale
from mlrl.scoring.scales import fit_scale, is_rescaled, is_wild
from mlrl.sources.records import Records

DIAGNOSIS_FIELDS = ("icd9", "icd10", "condition", "code")
FEATURE_OF_FIELD = dict.fromkeys(DIAGNOSIS_FIELDS, "diagnoses") | {
    **dict.fromkeys(["icd9proc", "icd10pcs", "procedure"], "procedures"),
    "drug": "drugs",
    "abnormal_lab": "labs",
}
FROM_DATES = ("age", "length_of_stay", "days_since_last_visit")  # whose units are ours
MAY_BE_ABSENT = ("days_since_last_visit", "setting")  # as with first visits, or with inpatient stays alone
FEWEST_PATIENTS = 10  # for a judgement on the data as a whole
COMMON, USUAL, NEARLY_ALWAYS = 0.05, 0.95, 0.99
PROFILED_TOKENS, RAREST_CHOICE = 300, 10
ACCEPT = "If the data is right as it is, add accept_fields=[{}]."


def fit_profile(cohort: Cohort) -> Profile:
    """Of the cohort's training visits."""
    records, tokens, training = cohort.records, cohort.tokens, cohort.training_visits
    by_field, counts = visits_by_field(tokens), tokens.counts(training)
    coded = by_field.get("diagnoses", np.zeros_like(training))[cohort.samples.last[cohort.rows(TRAIN)]]
    shares = field_shares(by_field, comparable_visits(records, training))
    numbers = {field: tokens.events.value[rows] for field, rows in numeric_fields(tokens.events, training).items()}
    scales = {field: fit_scale(values) for field, values in numbers.items() if field not in FROM_DATES}
    commonest = np.argsort(-counts, kind="stable")[: min(PROFILED_TOKENS, np.count_nonzero(counts))]
    is_rare = (counts < RAREST_CHOICE) | ~np.isin(tokens.names.to_pylist(), cohort.vocabulary.tokens)
    with_rare_values = {tokens.fields[row] for row in np.flatnonzero((counts > 0) & is_rare)}
    not_choices = {*with_rare_values, *numbers, *FEATURE_OF_FIELD.values(), "sex"}
    return Profile.model_validate(
        {
            "coded_share": coded.mean(),
            "outpatient_share": (~records.visits.inpatient[training]).mean(),
            "diagnoses_per_visit": counts[np.isin(tokens.fields, DIAGNOSIS_FIELDS)].sum() / training.sum(),
            "field_shares": {field: share for field, share in shares.items() if share},
            "token_shares": {tokens.names[row].as_py(): round(counts[row] / training.sum(), 4) for row in commonest},
            "choice_fields": [field for field in shares if shares[field] >= NEARLY_ALWAYS and field not in not_choices],
            "quartiles": {field: np.quantile(values, [0.25, 0.5, 0.75]).tolist() for field, values in numbers.items()},
            "scales": {field: scale for field, scale in scales.items() if scale},
        }
    )


def kinds_of(tokens: VisitTokens) -> Array:
    """The field of each of `tokens.names`, where all systems of one kind of code count as one field."""
    return np.array([FEATURE_OF_FIELD.get(field, field) for field in tokens.fields], str)


def visits_by_field(tokens: VisitTokens) -> dict[str, Array]:
    """For each field, a mask of the visits that have it."""
    names, position = np.unique(kinds_of(tokens), return_inverse=True)
    held = np.zeros((len(names), len(tokens.sizes)), bool)
    held[position[tokens.ids], np.repeat(np.arange(len(tokens.sizes)), tokens.sizes)] = True
    return dict(zip(names.tolist(), held, strict=True))


def comparable_visits(records: Records, among: Array) -> Array:
    """The survived stays in the mask `among`, so that shares do not move with the mix of visits. Failing any, all."""
    ended = among & ~records.open_stays
    stays = ended & records.visits.inpatient & ~records.visits.died
    return stays if stays.any() else ended


def field_shares(by_field: dict[str, Array], visits: Array) -> dict[str, float]:
    return {field: float(held[visits].sum() / max(visits.sum(), 1)) for field, held in by_field.items()}


def check_fields(profile: Profile, records: Records, tokens: VisitTokens, accepted: Collection[str]) -> list[str]:
    """Refuses data that has no column for a common field, or leaves one blank far more often than training did.

    Gives a note on each field that the model has hardly ever seen blank, and that a few visits here lack.
    """
    if unknown := set(accepted) - {*profile.field_shares, *profile.scales}:
        raise MlrlError(f"accept_fields names {min(unknown)}; the model has {', '.join(sorted(profile.field_shares))}.")
    visits = comparable_visits(records, np.ones(len(records.visits), bool))
    shares, patients = field_shares(visits_by_field(tokens), visits), patient_count(records, visits)
    has_place = {*records.metadata.fields, *FEATURE_OF_FIELD.values()}
    stays = records.visits.inpatient[visits].any()
    missing, notes = [], []
    for field, trained in profile.field_shares.items():
        if field in (*accepted, *MAY_BE_ABSENT):
            continue
        share = shares.get(field, 0.0)
        no_column = not share and field not in has_place and trained >= COMMON
        mostly_blank = trained >= USUAL and share < 0.5
        always_blank = trained > COMMON and not share and (1 - trained) ** patients < 1e-6
        if no_column or ((mostly_blank or always_blank) and stays and patients >= FEWEST_PATIENTS):
            missing.append(field)
        elif trained >= NEARLY_ALWAYS and share < NEARLY_ALWAYS and stays and field != "diagnoses":
            notes.append(f"Some stays lack {field}, which the model has hardly seen blank. Their risks are less sure.")
    if missing:
        raise MlrlError(
            f"The model was trained with {', '.join(missing)}, which this data lacks, wholly or mostly. Add or fill "
            f"those columns, under the headings that they had. {ACCEPT.format(','.join(missing))}"
        )
    return notes


def check_scales(profile: Profile, records: Records, tokens: VisitTokens, accepted: Collection[str]) -> None:
    """Refuses a numeric field that, as a whole, seems to be in another unit than in training."""
    for field, (scale, rows) in _measured_fields(profile, tokens, accepted).items():
        events = tokens.events.take(rows[tokens.events.value[rows] != 0])
        if patient_count(records, events.visit) >= FEWEST_PATIENTS and is_rescaled(field, events.value, scale):
            raise MlrlError(
                f"{field} seems to be on another scale: it is typically {np.median(np.abs(events.value)):g} here, and "
                f"was {scale.quartiles[1]:g} in training. Convert it to the training data's unit. "
                + ACCEPT.format(field)
            )


def wild_values(profile: Profile, tokens: VisitTokens, accepted: Collection[str]) -> dict[str, Array]:
    """For each field that has any, the visits with a value that no illness explains."""
    wild = {
        field: tokens.events.visit[rows[is_wild(tokens.events.value[rows], scale)]]
        for field, (scale, rows) in _measured_fields(profile, tokens, accepted).items()
    }
    return {field: visits for field, visits in wild.items() if len(visits)}


def patient_count(records: Records, visits: Array) -> int:
    """`visits` is a mask or rows."""
    return int(np.count_nonzero(np.bincount(records.visits.patient[visits])))


def _measured_fields(
    profile: Profile, tokens: VisitTokens, accepted: Collection[str]
) -> dict[str, tuple[Scale, Array]]:
    """The fields whose unit is the user's, each with its training scale and its rows among the events."""
    checked = set(profile.scales) - set(accepted)
    return {field: (profile.scales[field], rows) for field, rows in tokens.numeric_fields.items() if field in checked}
