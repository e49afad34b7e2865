"""Vectors of new patients, as tables."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from mlrl.arrays import Array
from mlrl.cohort.cohort import identify
from mlrl.errors import MlrlError
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.risks import last_of_each_patient
from mlrl.scoring.saved import SavedModel
from mlrl.sources.chapters import chapter_of
from mlrl.sources.column import BLANK


def history_vectors(inputs: Inputs) -> Iterator[dict[str, pa.Table]]:
    """A batch at a time: `patients` at their latest visit and, where the model has them, the `visits` that it read."""
    model, latest = inputs.model, last_of_each_patient(inputs.records, ~inputs.records.open_stays)
    histories = inputs.histories(latest[latest != BLANK])
    if not len(histories):
        raise MlrlError("No stay in this data has a discharge, and codes are known only then.")
    for rows in histories.bounded_rows():
        with torch.inference_mode():
            output = model.module(histories[rows])
        if output.patient is None:
            raise MlrlError(
                f"model={model.card.model['name']} learns no patient, visit or code vectors. Try model=mlrl."
            )
        found = {
            "patients": (histories.last[rows], output.patient),
            "visits": (histories.take(rows).visits(), output.visits),
        }
        yield {
            name: _with_vectors(identify(inputs.records, visits), vectors.numpy())
            for name, (visits, vectors) in found.items()
            if vectors is not None
        }


def code_vectors(model: SavedModel) -> pa.Table | None:
    """Commonest first, without the unknown entry."""
    vectors, tokens = model.module.code_vectors(), model.vocabulary.tokens[1:]
    if vectors is None:
        return None
    columns = {
        "code": tokens,
        "name": list(map(model.card.names.get, tokens)),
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
    return pa.Table.from_pandas(ids, preserve_index=False).append_column("vector", column)
