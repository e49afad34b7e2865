"""Explanations by occlusion: the effect of a code or a visit is the change in the score when it alone is removed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from scipy.special import expit

from mlrl.analysis.occlusion import occlude, single_codes
from mlrl.arrays import ranges, run_ends, with_spare
from mlrl.cohort.courses import COURSE
from mlrl.cohort.samples import Anchors
from mlrl.cohort.token_words import in_words, name_and_unit
from mlrl.data.histories import Histories
from mlrl.errors import MlrlError
from mlrl.models.clinical import PointScore
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.moments import At
from mlrl.scoring.predictors import Predictors
from mlrl.sources.column import BLANK, Column
from mlrl.sources.times import NO_TIME


def chosen_anchors(
    inputs: Inputs, patients: Sequence[str] | None = None, sample: int | None = None, at: At = "latest_visit"
) -> Anchors:
    """The moment of the risk of the named patients, or else of a fixed random sample, or else of everyone.

    That is the risk that `predict` gives. For a patient who has died, the latest is the last before the death.
    """
    if inputs.model.vocabulary.target.categories:
        raise MlrlError(
            "A model of task=next_diagnoses has no one risk to explain. `mlrl predict` lists its diagnoses."
        )
    if at == "every_visit":
        raise MlrlError("One risk is explained for each patient, so at cannot be every_visit.")
    records, moments = inputs.records, inputs.moments(at)
    anchors = moments.take(moments.scored)
    if at == "latest_visit" and inputs.task.timing.is_for_the_living:
        every = inputs.moments("every_visit")
        every = every.take(every.scored & (moments.scored | records.patients.dead)[every.patient])
        anchors = every.take(run_ends(every.patient))
    if not patients:
        if not len(anchors):
            raise MlrlError(f"Nobody in this data has a risk to explain: {moments.reason.text()[0].as_py()}.")
        return anchors.take(np.sort(np.random.default_rng(0).permutation(len(anchors))[:sample]))
    rows = Column.of(list(patients)).ids_in(records.patients.id)
    for name, row, has_risk in zip(patients, rows, np.isin(rows, anchors.patient), strict=True):
        if not has_risk:
            reason = "not in this data" if row == BLANK else moments.reason.text()[row].as_py()
            raise MlrlError(f"patients names {name!r}, who has no risk to explain: {reason}.")
    return anchors.take(np.isin(anchors.patient, rows))


@torch.inference_mode()
def explain(inputs: Inputs, histories: Histories) -> pd.DataFrame:
    """A row for each code of each visit read. An empty visit has one row, with no code.

    For a model that reads any numbers, the last columns hold each code's numbers, in the source's units.
    """
    model = inputs.model
    parts = zip(*(occlude(model.module, batch) for batch in histories.batches()), strict=True)
    intact, attention, *changed = (torch.cat(part).double().numpy() for part in parts)
    logit, without_code, without_visit = map(model.log_odds, (intact, *changed))
    store, records = histories.store, inputs.records
    # Each step of each history in turn: its row in the store, and its sample.
    stored, sample = histories.visits(), np.repeat(np.arange(len(histories)), histories.lengths)
    # Each row of the table: its place among those steps, and its code's place in the store.
    step, slot, removed = single_codes(np.diff(store.offsets)[stored])
    row, own = stored[step], sample[step]
    place, visit = store.offsets[row] + slot, store.steps.visit[row]
    token = with_spare(store.tokens, 0)[place]
    code = pa.array(model.vocabulary.tokens).take(pa.array(token, mask=removed == 0)).to_pandas()
    discharged = np.where(store.steps.is_ongoing[row], NO_TIME, records.visits.discharged[visit])
    table = pd.DataFrame(
        {
            "patient_id": records.patients.id.take(store.steps.patient[row]).to_pandas(),
            "visit_id": records.visits.id.take(pa.array(visit, mask=visit == BLANK)).to_pandas(),
            "visit_number": ranges(np.ones_like(histories.lengths), histories.lengths)[step],
            "discharged": np.where(visit == BLANK, store.steps.ended[row], discharged),
            "code": code,
            "name": code.map(inputs.names(code.dropna().unique())).astype("string"),
            "effect": expit(logit[own]) - expit(without_code),
            "effect_log_odds": logit[own] - without_code,
            "visit_effect": (expit(logit[sample]) - expit(without_visit))[step],
            "attention": attention[step].astype(np.float32),
            "probability": expit(logit[own]),
        }
    )
    if not (model.vocabulary.normal_scores or model.vocabulary.bins):
        return table
    values = np.full((len(table), len(COURSE)), np.nan, np.float32)
    values[removed > 0] = inputs.values(place[removed > 0])
    return table.assign(**dict(zip(COURSE, values.T, strict=True)))


def with_words(inputs: Inputs, explanations: pd.DataFrame) -> pd.DataFrame:
    """With each code's `predictor`, and its `words`. For a row with a number, those are its name, beside its `unit`."""
    predictors, vocabulary, code = Predictors.of(inputs.model.card), inputs.model.vocabulary, explanations["code"]
    tokens = code.dropna().unique()
    keys = {token: predictors.items[predictors.of_entry[vocabulary.entry(token)]].key for token in tokens}
    names = inputs.names(tokens)
    words = code.map({token: in_words(token, names) for token in tokens})
    name, unit = (code.map({token: name_and_unit(keys[token], names)[part] for token in tokens}) for part in (0, 1))
    has_number = explanations["last"].notna() if "last" in explanations else np.zeros(len(code), bool)
    return explanations.assign(predictor=code.map(keys), words=words.mask(has_number, name), unit=unit)


def visits_read(inputs: Inputs, anchors: Anchors) -> pd.DataFrame:
    """A row for each step of each anchor's history, numbered as `explain` does: what it is, and when."""
    histories, steps, visits = inputs.histories(anchors), inputs.store.steps, inputs.records.visits
    step, lengths = histories.visits(), histories.lengths
    visit = steps.visit[step]
    return pd.DataFrame(
        {
            "patient_id": inputs.records.patients.id.take(steps.patient[step]).to_pandas(),
            "visit_number": ranges(np.ones_like(lengths), lengths),
            "is_stay": visits.inpatient[visit] & (visit != BLANK),
            "is_ongoing": steps.is_ongoing[step],
            "admitted": np.where(visit == BLANK, NO_TIME, visits.admitted[visit]),
            "ended": steps.ended[step],
            "earlier": steps.earlier[step],
            "time": np.repeat(anchors.time, lengths),
        }
    )


def points_of(inputs: Inputs, anchors: Anchors) -> dict[str, int]:
    """By patient id, for a clinical score of points. Empty for any other model."""
    module = inputs.model.module
    if not isinstance(module, PointScore):
        return {}
    points = [int(own) for batch in inputs.histories(anchors).batches() for own in module.points(batch)]
    return dict(zip(inputs.records.patients.id.take(anchors.patient).to_pylist(), points, strict=True))


def ranked_codes(explanations: pd.DataFrame) -> pd.DataFrame:
    """`importance` is the mean absolute effect over all patients, so it weighs how common a code is and how strong."""
    by_patient = explanations.groupby(["code", "patient_id"]).agg(effect=("effect", "sum"), name=("name", "first"))
    codes = by_patient.assign(importance=by_patient["effect"].abs() / explanations["patient_id"].nunique()).groupby(
        "code"
    )
    ranked = codes.agg(
        name=("name", "first"),
        patients=("effect", "size"),
        mean_effect=("effect", "mean"),
        importance=("importance", "sum"),
    )
    return ranked.sort_values("importance", ascending=False).reset_index()
