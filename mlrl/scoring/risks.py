"""The table of new patients' risks."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from mlrl.cohort.samples import Anchors
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.moments import At
from mlrl.sources.column import BLANK
from mlrl.sources.records import Records
from mlrl.sources.times import DAY, day_of

USUAL_SILENCE = 14 * DAY


def risks(inputs: Inputs, at: At, warn: Callable[[list[str]], None]) -> pd.DataFrame:
    """A row for each moment, with the calibrated risk and whether it is flagged, or the reason for neither.

    `warn` gets the notes on these risks.
    """
    moments, records = inputs.moments(at), inputs.records
    scored, no_visit = moments.scored, moments.visit == BLANK
    probability = np.full(len(scored), np.nan)
    probability[scored] = inputs.model.probabilities(inputs.histories(moments.take(scored)))
    unknown_codes = np.zeros(len(scored), np.int64)
    reads_any = ~no_visit & (inputs.tokens.steps.last_read(moments) != BLANK)
    unknown_codes[reads_any] = inputs.unknown_counts(moments.take(reads_any))
    warn(_beyond_the_records(moments.take(scored), records))
    return pd.DataFrame(
        {
            "patient_id": records.patients.id.take(moments.patient).to_pandas(),
            "visit_id": records.visits.id.take(pa.array(moments.visit, mask=no_visit)).to_pandas(),
            "probability": probability,
            "unknown_codes": unknown_codes,
            "flagged": pd.arrays.BooleanArray(probability >= inputs.model.card.threshold, ~scored),
            "reason": moments.reason.text().to_pandas(),
            "time": moments.time.astype("M8[ms]"),  # as it comes back from Parquet
        }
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
