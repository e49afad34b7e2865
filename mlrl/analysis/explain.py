"""Explanations by occlusion: the effect of a code or a visit is the change in the score when it alone is removed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from mlrl.arrays import Array, offsets_of, ranges
from mlrl.cohort.cohort import identify
from mlrl.data.batch import Batch
from mlrl.data.histories import Histories, bounded_batches
from mlrl.errors import MlrlError
from mlrl.sources.column import Column
from mlrl.training.inputs import Inputs
from mlrl.training.saved import SavedModel


def chosen_histories(inputs: Inputs, patients: Sequence[str] | None, sample: int) -> Histories:
    """The latest history of the named patients, or else of a fixed random sample."""
    histories = inputs.histories("latest_visit")
    if not patients:
        return histories.take(np.sort(np.random.default_rng(0).permutation(len(histories))[:sample]))
    ids = inputs.records.patients.id.take(inputs.timelines.patient[histories.last])
    rows = Column.of(list(patients)).positions_in(ids)
    if (rows < 0).any():
        raise MlrlError(f"patients names {patients[int(rows.argmin())]!r}, who has no finished visit in this data.")
    return histories.take(np.unique(rows))


@torch.inference_mode()
def explain(model: SavedModel, inputs: Inputs, histories: Histories) -> pd.DataFrame:
    """A row for each code of each visit read. An empty visit has one row, with no code."""
    outputs = [(output.logit, output.attention) for output in map(model.module, histories.batches())]
    logit = torch.cat([logit for logit, _ in outputs]).double().numpy()
    visits, timelines = histories.visits(), histories.timelines
    attention = np.full(len(visits), np.nan) if outputs[0][1] is None else torch.cat([a for _, a in outputs]).numpy()
    sample, sizes = np.repeat(np.arange(len(histories)), histories.lengths), np.diff(timelines.offsets)[visits]
    step = np.repeat(np.arange(len(visits)), np.maximum(sizes, 1))
    slot, removed = ranges(np.zeros_like(sizes), np.maximum(sizes, 1)), np.minimum(sizes, 1)[step]
    without_code = _logits_without(model, histories, step, slot, removed)
    without_visit = _logits_without(model, histories, np.arange(len(visits)), np.zeros_like(sizes), sizes)
    calibration, own = model.card.calibration, sample[step]
    token = np.append(timelines.tokens, 0)[timelines.offsets[visits[step]] + slot]
    code = pa.array(model.vocabulary.tokens).take(pa.array(token, mask=removed == 0)).to_pandas()
    return identify(
        inputs.records,
        visits[step],
        visit_number=ranges(np.ones_like(histories.lengths), histories.lengths)[step],
        discharged=inputs.records.visits.discharged[visits[step]],
        code=code,
        name=code.map(inputs.records.facts.names | model.card.names).astype("string"),
        effect=calibration(logit[own]) - calibration(without_code),
        effect_log_odds=calibration.slope * (logit[own] - without_code),
        visit_effect=(calibration(logit[sample]) - calibration(without_visit))[step],
        attention=attention[step],
        probability=calibration(logit[own]),
    )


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


def _logits_without(model: SavedModel, histories: Histories, step: Array, slot: Array, count: Array) -> Array:
    """For each variant, the logit of `step`'s sample with that step's `count` codes from `slot` on cut out."""
    tokens, offsets = histories.timelines.tokens, histories.timelines.offsets
    visits, days_back, starts = histories.visits(), histories.days_back(), offsets_of(histories.lengths)
    sample = np.searchsorted(starts, step, "right") - 1
    begin, end = offsets[visits[step]], offsets[visits[step] + 1]
    logits = []
    for rows in bounded_batches(end - begin - count, histories.lengths[sample]):
        lengths = histories.lengths[sample[rows]]
        steps = ranges(starts[sample[rows]], lengths)
        # The batch's store holds the intact visits once, then one changed visit for each variant.
        intact, position = np.unique(visits[steps], return_inverse=True)
        position[steps == np.repeat(step[rows], lengths)] = len(intact) + np.arange(len(rows))
        resume = begin[rows] + slot[rows] + count[rows]
        pieces = np.stack([slot[rows], end[rows] - resume], 1)
        sizes = offsets[intact + 1] - offsets[intact]
        kept = [ranges(offsets[intact], sizes), ranges(np.stack([begin[rows], resume], 1).ravel(), pieces.ravel())]
        store = tokens[np.concatenate(kept)], offsets_of(np.concatenate([sizes, pieces.sum(1)]))
        logits.append(model.module(Batch.gather(*store, position, lengths, days_back[steps])).logit)
    return torch.cat(logits).double().numpy()
