"""Sentences on what is clearly more or less usual in new data than in training. None of it stops scoring."""

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.visit_tokens import VisitTokens
from mlrl.config import SMALLEST_GROUP
from mlrl.scoring.card import Profile
from mlrl.scoring.profile import COMMON, patient_count
from mlrl.sources.features import DIAGNOSIS_FIELDS
from mlrl.sources.records import Records

FEWEST_PATIENTS, MOST_NAMED = 20, 5


def shifts(profile: Profile, records: Records, tokens: VisitTokens) -> list[str]:
    found = []
    if profile.outpatient_share >= COMMON and "setting" not in records.metadata.fields:
        found.append("The training data marked outpatient visits. This does not, so every visit is read as a stay.")
    ended = tokens.steps.from_visits(~records.open_stays)
    if patient_count(tokens, ended) >= FEWEST_PATIENTS:
        found += _median_shifts(profile, tokens) + _token_shifts(profile, tokens, ended)
    return found


def _median_shifts(profile: Profile, tokens: VisitTokens) -> list[str]:
    moved = []
    for field, (step, value) in tokens.numbers.items():
        patients = patient_count(tokens, step)
        if field in profile.quartiles and patients >= FEWEST_PATIENTS:
            lower, trained, upper = profile.quartiles[field]
            median = np.median(value)
            chance = 2 / np.sqrt(patients)  # about twice a median's standard error, in interquartile ranges
            if abs(median - trained) > (0.25 + chance) * (upper - lower):
                moved.append(f"{field} {median:g} (from {trained:g})")
    return [f"These medians have shifted since training: {', '.join(moved)}."] if moved else []


def _token_shifts(profile: Profile, tokens: VisitTokens, ended: Array) -> list[str]:
    patients, per_visit = patient_count(tokens, ended), tokens.counts(ended) / ended.sum()
    diagnoses, usual = per_visit[np.isin(tokens.fields, DIAGNOSIS_FIELDS)].sum(), profile.diagnoses_per_visit
    found = []
    if usual and not usual / 2 <= diagnoses <= usual * 2:
        found.append(
            f"A visit has {diagnoses:.1f} diagnoses here, and had {usual:.1f} in training. If they were extracted "
            "differently, the risks are off."
        )
    shares, sizes = dict(zip(tokens.names.to_pylist(), per_visit, strict=True)), {}
    for token, trained in profile.token_shares.items():
        share = shares.get(token, 0.0)
        size = 2 * (np.arcsin(np.sqrt(share)) - np.arcsin(np.sqrt(trained)))  # Cohen's h
        is_clear = abs(size) > max(0.2, 4 / np.sqrt(patients)) and max(share, trained) * patients >= SMALLEST_GROUP
        if is_clear and token.partition(":")[0] not in profile.quartiles:
            sizes[token] = size
    largest = sorted(sizes, key=lambda token: -abs(sizes[token]))
    for word, sign in (("Commoner", 1), ("Rarer", -1)):
        if named := [token for token in largest if sign * sizes[token] > 0]:
            found.append(f"{word} here than in training: {', '.join(named[:MOST_NAMED])}.")
    return found
