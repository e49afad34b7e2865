"""Vectors of new patients, as tables."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from mlrl.arrays import Array
from mlrl.cohort.samples import Anchors, identify
from mlrl.errors import MlrlError
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.risks import last_of_each_patient
from mlrl.scoring.saved import SavedModel
from mlrl.sources.chapters import chapter_of
from mlrl.sources.icd_catalogue import icd_names


def history_vectors(inputs: Inputs) -> Iterator[dict[str, pa.Table]]:
    """A batch at a time: `patients` at their latest visit and, where the model has them, `visits`.

    A visit's vector comes from the history that ends there, so that it knows nothing of later visits.
    """
    model, records = inputs.model, inputs.records
    ended = np.flatnonzero(~records.open_stays)
    if not len(ended):
        raise MlrlError("No stay in this data has a discharge, and codes are known only then.")
    with torch.inference_mode():
        example = model.module(next(inputs.histories(Anchors.at_end_of(records, ended[:1])).batches()))
    if example.patient is None:
        raise MlrlError(f"model={model.card.model['name']} learns no patient, visit or code vectors. Try model=mlrl.")
    last_visit = last_of_each_patient(records, ended)
    is_latest = last_visit[records.visits.patient] == np.arange(len(records.visits))
    wanted = np.flatnonzero(is_latest) if example.visits is None else ended
    histories = inputs.histories(Anchors.at_end_of(records, wanted))
    for rows in histories.bounded_rows():
        batch, last = histories[rows], wanted[rows]
        with torch.inference_mode():
            output = model.module(batch)
        latest = is_latest[last]
        tables = {"patients": _with_vectors(identify(records, last[latest]), output.patient.numpy()[latest])}
        if output.visits is not None:
            tables["visits"] = _with_vectors(identify(records, last), output.visits[batch.last_step].numpy())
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
    from sklearn.manifold import TSNE  # slow to import, and only the map needs it

    return TSNE(
        metric="cosine", perplexity=min(30, (len(vectors) - 1) / 3), max_iter=500, random_state=0
    ).fit_transform(vectors)


def _with_vectors(ids: pd.DataFrame, vectors: Array) -> pa.Table:
    column = pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(vectors, np.float32).ravel(), vectors.shape[1])
    text = pa.schema(dict.fromkeys(ids.columns, pa.string()))  # which a batch with no rows cannot show
    return pa.Table.from_pandas(ids, text, preserve_index=False).append_column("vector", column)
