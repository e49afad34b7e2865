"""Vectors of new patients, as tables."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
lazy from sklearn.manifold import TSNE

from mlrl.arrays import Array, run_ends
from mlrl.cohort.samples import Anchors, identify, passes
from mlrl.cohort.task import Task
from mlrl.errors import MlrlError
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.saved import SavedModel
from mlrl.sources.chapters import chapter_of
from mlrl.sources.icd_catalogue import icd_names
from mlrl.sources.records import Records


def embedded(task: Task, records: Records) -> Anchors:
    """One anchor for each visit that gets a vector: at its end, or as far into the stay as the task asks."""
    if not task.view.reads_ongoing_stay:
        return Anchors.at_end_of(records, np.flatnonzero(~records.open_stays))
    anchors = task.timing.moments(records)
    return anchors.take(passes(task.timing.exclusions(records, anchors)))


def history_vectors(inputs: Inputs) -> Iterator[dict[str, pa.Table]]:
    """A batch at a time: `patients` at their latest visit and, where the model has them, `visits`.

    A visit's vector comes from the history that ends there, so that it knows nothing of later visits.
    """
    model, records = inputs.model, inputs.records
    anchors = embedded(inputs.task, records)
    if not len(anchors):
        ongoing = inputs.task.view.reads_ongoing_stay
        raise MlrlError(
            "No stay in this data was going on at the hour at which the model reads it."
            if ongoing
            else "No stay in this data has a discharge, and codes are known only then."
        )
    with torch.inference_mode():
        example = model.module(next(inputs.histories(anchors.take(np.arange(1))).batches()))
    if example.patient is None:
        name = model.card.model["name"]
        raise MlrlError(f"model={name} learns no patient, visit or code vectors. Try model=mlrl_plus.")
    is_latest = run_ends(anchors.patient)
    wanted = np.flatnonzero(is_latest | (example.visits is not None))
    histories = inputs.histories(anchors.take(wanted))
    for rows in histories.bounded_rows():
        batch, visit, latest = histories[rows], anchors.take(wanted[rows]).visit, is_latest[wanted[rows]]
        with torch.inference_mode():
            output = model.module(batch)
        tables = {"patients": _with_vectors(identify(records, visit[latest]), output.patient.numpy()[latest])}
        if output.visits is not None:
            tables["visits"] = _with_vectors(identify(records, visit), output.visits[batch.last_step].numpy())
        yield tables


def code_vectors(model: SavedModel) -> pa.Table | None:
    """Commonest first, without the unknown entry."""
    vectors, tokens = model.module.code_vectors(), model.vocabulary.tokens[1:]
    if vectors is None:
        return None
    names = icd_names(tokens) | model.card.tokenizer.names
    columns = {
        "code": tokens,
        "name": list(map(names.get, tokens)),
        "chapter": list(map(chapter_of, tokens)),
    }
    return _with_vectors(pd.DataFrame(columns, dtype="string"), vectors.detach().numpy()[1:])


def flatten_to_plane(vectors: Array) -> Array:
    return TSNE(
        metric="cosine", perplexity=min(30, (len(vectors) - 1) / 3), max_iter=500, random_state=0
    ).fit_transform(vectors)


def _with_vectors(ids: pd.DataFrame, vectors: Array) -> pa.Table:
    column = pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(vectors, np.float32).ravel(), vectors.shape[1])
    text = pa.schema(dict.fromkeys(ids.columns, pa.string()))  # which a batch with no rows cannot show
    return pa.Table.from_pandas(ids, text, preserve_index=False).append_column("vector", column)
