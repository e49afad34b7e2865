"""What `mlrl cohort` writes: the cohort's counts and characteristics, the exclusions, and the samples as tokens."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mlrl.arrays import mask_of, offsets_of
from mlrl.cohort.characteristics import characteristics
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.samples import identify
from mlrl.cohort.splits import SPLIT_NAMES
from mlrl.cohort.token_words import condition_of, field_name
from mlrl.config import SMALLEST_GROUP
from mlrl.files import replacing
from mlrl.results import DEVELOPMENT, Characteristic, CohortDescription, Development

TOKENS_PER_ROW_GROUP = 2_000_000


def describe(cohort: Cohort, development: Development | None = None) -> CohortDescription:
    """`table1` covers the patients who give a sample, with all of their visits. Too few of them are only counted.

    For an external validation, the model's `development` data is a further column of the characteristics.
    """
    records, tokens, label, metadata = cohort.records, cohort.tokens, cohort.samples.label, cohort.metadata
    sampled = mask_of(cohort.samples.patient, len(records.patients))
    theirs = sampled[tokens.steps.patient]
    sizes = tokens.sizes[tokens.steps.of_visit[sampled[records.visits.patient]]]
    table1: dict[str, float] = {"patients": int(sampled.sum()), "visits": len(sizes)}
    if sampled.sum() >= SMALLEST_GROUP or metadata.public:
        table1 |= {
            "visits_per_patient": round(len(sizes) / max(int(sampled.sum()), 1), 2),
            "distinct_codes": int(np.count_nonzero(tokens.counts(theirs))),
            "codes_per_visit": round(int(sizes.sum()) / max(len(sizes), 1), 2),
            "most_codes_in_a_visit": int(sizes.max(initial=0)),
        }
    at_development = development["characteristics"] if development else []
    column_sizes, rows = characteristics(cohort, preferred={row["key"] for row in at_development})
    if development:
        column_sizes[DEVELOPMENT] = development["size"]
    return {
        "task": cohort.task.in_words(),
        "synthetic": metadata.synthetic,
        "features": list(cohort.tokenizer.features),
        "unread_features": list(metadata.unread_features),
        "unused_columns": metadata.unused_columns,
        "end": metadata.end.isoformat() if metadata.end else None,
        "end_basis": metadata.end_basis,
        "patients": len(records.patients),
        "visits": len(records.visits),
        "fatal_visits": int(records.visits.died.sum()),
        "distinct_tokens": int(np.count_nonzero(tokens.counts(np.ones_like(theirs)))),
        "samples": len(label),
        "positives": int(label.sum()),
        "table1": table1,
        "splits": {
            name: {"samples": len(cohort.rows(split)), "positives": int(label[cohort.rows(split)].sum())}
            for split, name in enumerate(SPLIT_NAMES)
        },
        "outcome": cohort.task.outcome_name(),
        "target": cohort.vocabulary.target.kind,
        "years": _years(cohort),
        "predictors": len({field_name(token) or condition_of(token) for token in cohort.vocabulary.tokens[1:]}),
        "sizes": column_sizes,
        "characteristics": _side_by_side(rows, at_development),
        "flow": [{"step": step, "left": left} for step, left in metadata.flow],
        "excluded": dict(metadata.excluded),
        "noted": dict(metadata.noted),
        "notes": metadata.notes,
    }


def _side_by_side(own: list[Characteristic], others: list[Characteristic]) -> list[Characteristic]:
    rows = {(row["key"], row["kind"]): row for row in others}
    for row in own:
        other = rows.get((row["key"], row["kind"]), row)
        rows[row["key"], row["kind"]] = row | {"cells": other["cells"] | row["cells"]}
    return list(rows.values())


def _years(cohort: Cohort) -> list[int] | None:
    times = cohort.samples.time[~np.isnat(cohort.samples.time)]
    if cohort.metadata.shifted_dates or not len(times):
        return None
    return [pd.Timestamp(times.min()).year, pd.Timestamp(times.max()).year]


def samples_table(cohort: Cohort) -> pd.DataFrame:
    samples = cohort.samples
    split = np.take(SPLIT_NAMES, cohort.split[samples.patient])
    label = samples.label.astype(np.int8)
    return identify(
        cohort.records, samples.visit, time=samples.time, label=label, split=split, **samples.target_columns()
    )


def write_samples(cohort: Cohort, path: Path) -> None:
    """Here alone histories are copied, so they are written a bounded part at a time."""
    tokens, table = cohort.tokens, samples_table(cohort)
    steps = tokens.steps
    last, lengths = steps.read_by(cohort.samples, cohort.tokenizer.reach)
    visits = pa.LargeListArray.from_arrays(tokens.offsets, tokens.ids)
    part = np.cumsum(steps.summed(tokens.sizes, last, lengths) + lengths) // TOKENS_PER_ROW_GROUP
    schema = pa.schema(
        {
            "patient_id": pa.string(),
            "visit_id": pa.string(),
            "label": pa.int8(),
            "split": pa.string(),
            "visits": pa.list_(pa.list_(pa.string())),
            "time": pa.timestamp("s"),
        }
        | {name: pa.array(table[name][:0]).type for name in table.columns[table.columns.get_loc("split") + 1 :]}
    )
    with replacing(path, private=True) as draft, pq.ParquetWriter(draft, schema) as writer:
        for rows in np.split(np.arange(len(last)), np.flatnonzero(np.diff(part)) + 1):
            read = visits.take(steps.history(last[rows], lengths[rows]))
            named = pa.ListArray.from_arrays(read.offsets.cast(pa.int32()), tokens.names.take(read.values))
            histories = pa.ListArray.from_arrays(offsets_of(lengths[rows]).astype(np.int32), named)
            part_table = pa.table({**dict(table.iloc[rows].items()), "visits": histories})
            writer.write_table(part_table.select(schema.names).cast(schema))
