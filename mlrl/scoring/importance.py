"""The predictors that matter most to a model, as an aggregate that may be shared."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from mlrl.arrays import Array, rows_by_key, run_ends
from mlrl.cohort.courses import COUNT, MEAN
from mlrl.cohort.token_words import in_words
from mlrl.config import SMALLEST_GROUP
from mlrl.data.histories import Histories
from mlrl.results import Importance
from mlrl.scoring.predictors import Predictors, token_places
from mlrl.scoring.saved import SavedModel, logits_of
from mlrl.sources.icd_catalogue import icd_names
from mlrl.sources.measurements import names_of

MOST_PATIENTS, MOST_TRIED, MOST_KEPT = 20_000, 150, 40
DRAWS = 2_000  # histories that are scored again, shared among the predictors
CLEAR_CORRELATION = 0.5


def importance(model: SavedModel, histories: Histories, risk: Array, names: Mapping[str, str]) -> list[Importance]:
    """The predictors with the greatest mean absolute effect on the risk, over one history of each patient.

    risk: of each history. It only guides the draw.
    names: the source's names of codes.
    A predictor's effect is estimated from a draw of those who have it. One that fewer than 11 have is left out.
    """
    rng, predictors = np.random.default_rng(0), Predictors.of(model.card)
    shuffled = rng.permutation(len(histories))
    _, first = np.unique(histories.store.steps.patient[histories.last[shuffled]], return_index=True)
    rows = shuffled[np.sort(first)[:MOST_PATIENTS]]
    histories, risk = histories.take(rows), risk[rows]
    sample, predictor = predictors.held(histories)
    # Effects are largest where the risk is high, so those patients are drawn more often, and each stands for fewer.
    drawn, stands_for = _draw(predictor, risk[sample] + risk.mean(), rng)
    sample, predictor = sample[drawn], predictor[drawn]

    changed = histories.take(sample)
    scored, place = np.unique(sample, return_inverse=True)
    intact = model.log_odds(logits_of(model.module, histories.take(scored)))[place]
    without = predictors.log_odds_without(model, changed, predictor)
    effect, log_odds = expit(intact) - expit(without), intact - without
    totals = np.bincount(predictor, stands_for * np.abs(effect), len(predictors.items)) / len(histories)
    ranked = np.argsort(-totals, kind="stable")[:MOST_KEPT]
    kept = {number: predictors.items[number] for number in ranked if totals[number] > 1e-6}

    keys, scores = [item.key for item in kept.values()], _latest_scores(predictors, changed, predictor)
    names = icd_names(keys) | names_of(keys, names)
    found: list[Importance] = []
    for number, item in kept.items():
        own = predictor == number
        mean_log_odds = float(np.average(log_odds[own], weights=stands_for[own]))
        is_one_way = abs(mean_log_odds) > np.average(np.abs(log_odds[own]), weights=stands_for[own]) / 2
        found.append(
            {
                "predictor": item.key,
                "name": in_words(item.key, names),
                "importance": round(float(totals[number]), 6),
                "log_odds": round(mean_log_odds, 3) if item.kind == "code" and is_one_way else None,
                "trend": _trend(scores[own], log_odds[own]) if item.kind == "number" else 0,
            }
        )
    return found


def _draw(predictor: Array, weight: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Some of the pairs of a sample and a predictor, and how many pairs each stands for.

    This is priority sampling (Duffield et al., JACM 2007), which draws a fixed number by weight, and is unbiased.
    """
    holders = {number: own for number, own in rows_by_key(predictor).items() if len(own) >= SMALLEST_GROUP}
    tried = sorted(holders.values(), key=lambda own: -weight[own].sum())[:MOST_TRIED]
    total, stands_for = sum(weight[own].sum() for own in tried), np.zeros(len(predictor))
    priority = weight / (1 - rng.random(len(weight)))
    for own in tried:
        count = max(math.ceil(DRAWS * weight[own].sum() / total), SMALLEST_GROUP)
        order = np.argsort(-priority[own])
        ranked = own[order]
        cutoff = priority[ranked[count]] if count < len(own) else 0
        stands_for[ranked[:count]] = np.maximum(cutoff / weight[ranked[:count]], 1)
    drawn = np.flatnonzero(stands_for)
    return drawn, stands_for[drawn]


def _latest_scores(predictors: Predictors, histories: Histories, predictor: Array) -> Array:
    """For each history, the normal score of its own one of `predictor` in the latest visit with it, or else zero."""
    store, scores = histories.store, np.zeros(len(histories))
    if store.values is not None:
        sample, place = token_places(histories)
        is_own = (predictors.of_entry[store.tokens[place]] == predictor[sample]) & (store.values[place, COUNT] > 0)
        latest = np.flatnonzero(is_own)[run_ends(sample[is_own])]
        scores[sample[latest]] = store.values[place[latest], MEAN]
    return scores


def _trend(scores: Array, effect: Array) -> int:
    """1 if higher values clearly go with a higher risk, -1 if with a lower one, and otherwise 0."""
    if np.ptp(scores) < 1e-6 or np.ptp(effect) < 1e-6:
        return 0
    correlation = np.corrcoef(scores, effect)[0, 1]
    return int(np.sign(correlation)) if abs(correlation) > CLEAR_CORRELATION else 0
