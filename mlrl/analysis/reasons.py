"""The reasons for a risk: the effect of each predictor over a patient's whole history, with its values in words."""

from collections.abc import Mapping
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import expit

from mlrl.arrays import Array, ranges, run_starts
from mlrl.cohort.courses import HIGHEST, LAST, LOWEST
from mlrl.cohort.normal_scores import Knots
from mlrl.cohort.token_words import in_words, name_and_unit, number_text, quantity_text
from mlrl.data.histories import Histories
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.predictors import Predictor, Predictors, token_places
from mlrl.scoring.saved import logits_of
from mlrl.sources.principal import split_principal


def reasons(inputs: Inputs, histories: Histories) -> pd.DataFrame:
    """The rows of reasons.csv: one for each predictor in each history, with each patient's greatest effect first."""
    model, predictors = inputs.model, Predictors.of(inputs.model.card)
    sample, predictor = predictors.held(histories)
    logit = model.log_odds(logits_of(model.module, histories))[sample]
    without = predictors.log_odds_without(model, histories.take(sample), predictor)
    patient = inputs.store.steps.patient[histories.last[sample]]
    table = _descriptions(inputs, histories, predictors).assign(
        effect=expit(logit) - expit(without),
        effect_log_odds=logit - without,
        probability=expit(logit),
    )
    table.insert(0, "patient_id", inputs.records.patients.id.take(patient).to_pandas())
    return table.take(np.lexsort((-table["effect"].abs(), sample))).reset_index(drop=True)


def ranked_predictors(found: pd.DataFrame, patients: int) -> pd.DataFrame:
    """From the `reasons` of so many patients. `importance` is the mean absolute effect over all of them."""
    by_predictor = found.assign(importance=found["effect"].abs() / patients).groupby("predictor")
    ranked = by_predictor.agg(name=("name", "first"), patients=("effect", "size"), importance=("importance", "sum"))
    return ranked.sort_values("importance", ascending=False).reset_index()


def _descriptions(inputs: Inputs, histories: Histories, predictors: Predictors) -> pd.DataFrame:
    """A row for each of `predictors.held`: what it is, what the patient has of it, and in which visits."""
    vocabulary, store = inputs.model.vocabulary, inputs.store
    sample, place = token_places(histories)
    step_numbers = ranges(np.ones_like(histories.lengths), histories.lengths)
    visit_number = np.repeat(step_numbers, np.diff(store.offsets)[histories.visits()])
    entry = store.tokens[place]
    pair = sample * len(predictors.items) + predictors.of_entry[entry]
    order = np.argsort(pair, kind="stable")  # so each pair's mentions stand together, oldest first
    is_read = predictors.is_read[entry]
    order = order.compress(is_read[order])
    pair, visits, values = pair[order], visit_number[order].tolist(), inputs.values(place[order])
    tokens = [vocabulary.tokens[own] for own in entry[order].tolist()]
    names = inputs.names({*tokens, *(item.key for item in predictors.items)})
    words = cache(partial(in_words, names=names))

    rows = []
    for start, stop in pairwise([*np.flatnonzero(run_starts(pair)).tolist(), len(pair)]):
        item, own = predictors.items[pair[start] % len(predictors.items)], slice(start, stop)
        if np.isnan(values[own, LAST]).all():
            mention, token = _named_by(item, tokens[own])
            finding = words(token)
        else:
            mention, finding = _number_in_words(item, values[own], names, vocabulary.normal_scores.get(item.key))
        counts = len(set(visits[own])), visits[start + mention]
        rows.append((item.key, words(item.key), finding, _usual(item, names), *counts))
    return pd.DataFrame(rows, columns=["predictor", "name", "finding", "usual", "visits", "visit_number"])


def _named_by(item: Predictor, tokens: list[str]) -> tuple[int, str]:
    """Of a patient's `tokens`, oldest first: the latest that is not the usual one, and the token that names them."""
    unusual = [place for place, token in enumerate(tokens) if token != item.usual]
    latest = unusual[-1] if unusual else len(tokens) - 1
    if item.kind != "code":
        return latest, tokens[latest]
    codes = {split_principal(token)[1] for token in tokens}
    return latest, codes.pop() if len(codes) == 1 else item.key  # their own code, if they have only one of the category


def _number_in_words(item: Predictor, values: Array, names: Mapping[str, str], knots: Knots | None) -> tuple[int, str]:
    """The mention with the more unusual extreme, and a text such as `creatinine 3.1 mg/dL, highest (latest 2.4)`.

    values: [mentions, COURSE], oldest first; NaN for a value in words.
    """
    name, unit = name_and_unit(item.key, names)
    last = int(np.flatnonzero(~np.isnan(values[:, LAST]))[-1])
    lowest, highest = int(np.nanargmin(values[:, LOWEST])), int(np.nanargmax(values[:, HIGHEST]))
    latest, marks = values[last, LAST], [values[lowest, LOWEST], item.median, values[highest, HIGHEST]]
    if marks[0] == marks[2] or item.key == "age":
        return last, f"{name} {quantity_text(latest, unit)}"
    low, middle, high = np.interp(marks, *knots) if knots else marks
    is_high = high - middle >= middle - low
    mention, value, word = (highest, marks[2], "highest") if is_high else (lowest, marks[0], "lowest")
    since = f" (latest {number_text(latest)})" if latest != value else ""
    return mention, f"{name} {quantity_text(value, unit)}, {word}{since}"


def _usual(item: Predictor, names: Mapping[str, str]) -> str | None:
    """What the finding is compared with; None where that is having no such record."""
    if item.kind == "number":
        return number_text(item.median)
    return item.usual and names.get(item.usual, item.usual.partition(":")[2])
