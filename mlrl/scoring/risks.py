"""The table of new patients' risks."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from mlrl.arrays import Array, ranges
from mlrl.cohort.samples import Anchors
from mlrl.cohort.target_spec import TOPS
from mlrl.data.histories import Histories
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.moments import At
from mlrl.scoring.saved import logits_in_parts
from mlrl.sources.column import BLANK
from mlrl.sources.records import Records
from mlrl.sources.times import DAY, day_of

USUAL_SILENCE = 14 * DAY


def risks(inputs: Inputs, at: At, warn: Callable[[list[str]], None]) -> pd.DataFrame:
    """A row for each moment, with the calibrated risk and whether it is flagged, or the reason for neither.

    A moment has such a row for each horizon or, if it is scored, for each of the likeliest next diagnoses.
    `warn` gets the notes on these risks.
    """
    moments, records = inputs.moments(at), inputs.records
    scored, no_visit = moments.scored, moments.visit == BLANK
    unknown_codes = np.zeros(len(scored), np.int64)
    reads_any = ~no_visit & (inputs.tokens.steps.last_read(moments) != BLANK)
    unknown_codes[reads_any] = inputs.unknown_counts(moments.take(reads_any))
    warn(_beyond_the_records(moments.take(scored), records))
    table = pd.DataFrame(
        {
            "patient_id": records.patients.id.take(moments.patient).to_pandas(),
            "visit_id": records.visits.id.take(pa.array(moments.visit, mask=no_visit)).to_pandas(),
            "probability": np.nan,
            "unknown_codes": unknown_codes,
            "flagged": False,
            "reason": moments.reason.text().to_pandas(),
            "time": moments.time.astype("M8[ms]"),  # as it comes back from Parquet
        }
    )
    fill = _with_diagnoses if inputs.model.vocabulary.target.categories else _with_risks
    return fill(table, scored, inputs, inputs.histories(moments.take(scored))).reset_index(drop=True)


def _with_risks(table: pd.DataFrame, scored: Array, inputs: Inputs, histories: Histories) -> pd.DataFrame:
    thresholds, horizons = inputs.model.card.thresholds, inputs.model.vocabulary.target.horizons
    probability = np.full((len(table), len(thresholds)), np.nan)
    probability[scored] = inputs.model.risks(histories)
    flagged = pd.arrays.BooleanArray((probability >= thresholds).ravel(), np.isnan(probability).ravel())
    rows = table.take(np.arange(len(table)).repeat(len(thresholds)))
    rows = rows.assign(probability=probability.ravel(), flagged=flagged)
    return rows.assign(horizon=np.tile(horizons, len(table))) if horizons else rows


def _with_diagnoses(table: pd.DataFrame, scored: Array, inputs: Inputs, histories: Histories) -> pd.DataFrame:
    categories = inputs.model.vocabulary.target.categories
    count = min(TOPS[-1], len(categories))
    counts = np.where(scored, count, 1)
    probability, category = np.full(counts.sum(), np.nan), np.full(counts.sum(), BLANK)
    filled, done = np.flatnonzero(scored.repeat(counts)), 0
    for part in logits_in_parts(inputs.model.module, histories):
        logits, best = torch.from_numpy(part).topk(count)
        rows, done = filled[done : done + best.numel()], done + best.numel()
        probability[rows], category[rows] = logits.double().sigmoid().flatten(), best.flatten()
    chosen, names = pa.array(category, mask=category == BLANK), inputs.names(categories)
    return (
        table.drop(columns="flagged")
        .take(np.arange(len(table)).repeat(counts))
        .assign(
            probability=probability,
            rank=pd.arrays.IntegerArray(ranges(np.ones_like(counts), counts), category == BLANK),
            code=pa.array(categories).take(chosen).to_pandas().array,
            name=pa.array(map(names.get, categories), pa.string()).take(chosen).to_pandas().array,
        )
    )


def _beyond_the_records(anchors: Anchors, records: Records) -> list[str]:
    """A model takes an extract that was made before a risk's time for one in which nothing more happened."""
    visits, measurements = records.visits, records.measurements
    if records.metadata.end or not records.metadata.dated:
        return []
    times, is_open = [visits.admitted, visits.discharged], (anchors.stay != BLANK) & records.open_stays[anchors.stay]
    if is_open.any():  # hours matter here, and an appointment may have been booked ahead
        given = records.events.time[records.events.feature.among(["drugs", "labs"])]
        results = (measurements.patients_and_times(block)[1] for block in measurements.blocks)
        times = [*(time[visits.inpatient] for time in times), given, *results]
    latest = np.fmax.reduce([np.fmax.reduce(part) for part in times if len(part)])
    late = np.count_nonzero(anchors.time > latest + np.where(is_open, 0 * DAY, USUAL_SILENCE))
    if not late:
        return []
    return [
        f"The records end on {day_of(latest)}, before the time of {late:,} of the risks. Those assume that nothing "
        "has happened since. If the extract was made that early, state its last day with data.end."
    ]
