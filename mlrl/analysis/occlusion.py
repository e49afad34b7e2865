"""Scoring the variants of a batch that each lack one code, or all the codes of one visit."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mlrl.arrays import Array, offsets_of, ranges
from mlrl.data.batch import Batch
from mlrl.data.histories import bounded_batches
from mlrl.models.base import Model, VisitVariants


class Occluded(NamedTuple):
    logits: Tensor  # [B, R]
    attention: Tensor  # [S], NaN if the model has none
    without_code: Tensor  # [any, R] for each of `single_codes`
    without_visit: Tensor  # [S, R]


def single_codes(sizes: Array) -> tuple[Array, Array, Array]:
    """Each code's step, its slot there, and 1. A step without codes gets one entry, with 0."""
    entries = np.maximum(sizes, 1)
    step = np.repeat(np.arange(len(sizes)), entries)
    return step, ranges(np.zeros_like(sizes), entries), np.minimum(sizes, 1)[step]


def occlude(model: Model, batch: Batch) -> Occluded:
    """The batch's logits as it is, with each code left out in turn, and with each visit emptied in turn."""
    variants = model.visit_variants(batch)
    if variants is None:
        output, without = model(batch), partial(_encoded_again, model, batch)
    else:
        output, without = variants.read(variants.intact, batch), partial(_from_vectors, variants, batch)
    sizes = batch.visit_offsets.diff()[batch.step_visit].numpy()
    return Occluded(
        output.logits,
        torch.full(sizes.shape, torch.nan) if output.attention is None else output.attention,
        without(*single_codes(sizes)),
        without(np.arange(len(sizes)), np.zeros_like(sizes), sizes),
    )


class _Variants(NamedTuple):
    """Some variants, for a store that holds the `intact` visits and then one changed visit for each of them."""

    rows: Array  # which variants
    intact: Array  # the batch's visits that they read unchanged
    visits: Array  # each step's place in the store
    lengths: Array
    days_back: Array

    def batch(self, tokens: Array, offsets: Array, values: Array | None = None) -> Batch:
        return Batch.gather(tokens, offsets, self.visits, self.lengths, self.days_back, values=values)


def _variants(batch: Batch, step: Array, new_codes: Array) -> Iterator[_Variants]:
    """For each of `step`, its sample with that step's visit changed to one of `new_codes` codes, in bounded batches."""
    visits, sample = batch.step_visit.numpy(), batch.step_sample.numpy()[step]
    lengths, starts = batch.lengths.numpy()[sample], offsets_of(batch.lengths.numpy())[sample]
    for rows in bounded_batches(new_codes, lengths):
        steps = ranges(starts[rows], lengths[rows])
        unchanged = steps != np.repeat(step[rows], lengths[rows])
        intact, place_of_intact = np.unique(visits[steps[unchanged]], return_inverse=True)
        place = np.empty_like(steps)
        place[unchanged] = place_of_intact
        place[~unchanged] = len(intact) + np.arange(len(rows))
        yield _Variants(rows, intact, place, lengths[rows], batch.days_back.numpy()[steps])


def _encoded_again(model: Model, batch: Batch, step: Array, slot: Array, count: Array) -> Tensor:
    """For each variant, the logits of `step`'s sample with that step's `count` codes from `slot` on cut out."""
    tokens, offsets, visit = batch.tokens.numpy(), batch.visit_offsets.numpy(), batch.step_visit.numpy()[step]
    begin, end = offsets[visit], offsets[visit + 1]
    logits = []
    for variants in _variants(batch, step, end - begin - count):
        rows, intact = variants.rows, variants.intact
        resume = begin[rows] + slot[rows] + count[rows]
        pieces = np.stack([slot[rows], end[rows] - resume], 1)
        sizes = offsets[intact + 1] - offsets[intact]
        kept = [ranges(offsets[intact], sizes), ranges(np.stack([begin[rows], resume], 1).ravel(), pieces.ravel())]
        new_offsets = offsets_of(np.concatenate([sizes, pieces.sum(1)]))
        codes = np.concatenate(kept)
        values = batch.token_values.numpy().take(codes, axis=0) if len(batch.measured) else None
        logits.append(model(variants.batch(tokens[codes], new_offsets, values)).logits)
    return torch.cat(logits)


def _from_vectors(known: VisitVariants, batch: Batch, step: Array, slot: Array, count: Array) -> Tensor:
    """The same from visit vectors that the model has worked out, where one code is cut or all."""
    # V intact visits, K that lack a code, and an empty one.
    vectors = torch.cat([known.intact, known.without_code, torch.zeros_like(known.intact[:1])])
    code = batch.visit_offsets.numpy()[batch.step_visit.numpy()[step]] + slot
    changed = np.where(count == 1, batch.visit_count + code, len(vectors) - 1)
    logits = []
    for variants in _variants(batch, step, np.ones_like(step)):
        store = np.concatenate([variants.intact, changed[variants.rows]])  # a visit's one token is its row of `vectors`
        changed_batch = variants.batch(store, np.arange(len(store) + 1))
        logits.append(known.read(vectors.index_select(0, changed_batch.tokens), changed_batch).logits)
    return torch.cat(logits)
