"""A model's predictors, and the effect of each over a whole history.

A predictor is one thing to a clinician: an ICD category with all of its codes, a drug, a test or a field. Its effect is
the score less the score without it in any visit, so a condition that every visit repeats keeps its whole weight.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from mlrl.arrays import Array, distinct_by_row, offsets_of, ranges, run_starts
from mlrl.cohort.courses import COUNT
from mlrl.cohort.score_items import ITEM
from mlrl.cohort.token_words import condition_of, field_name
from mlrl.cohort.vocabulary import QUANTILES, bin_names
from mlrl.data.batch import Batch
from mlrl.data.histories import Histories, bounded_batches
from mlrl.scoring.card import ModelCard
from mlrl.scoring.profile import USUAL
from mlrl.scoring.saved import SavedModel
from mlrl.sources.column import BLANK


class Predictor(NamedTuple):
    """To be without a code is to have no record of it. To be without a number or a choice is to have the usual one.

    A model has hardly seen a patient with no age, so its score for one would say nothing about the age.
    """

    key: str  # a token, an ICD category or a field
    kind: Literal["code", "number", "choice"]
    usual: str | None = None  # the token that takes its place
    median: float = np.nan  # of a number, in the source's unit


@dataclass(frozen=True)
class Predictors:
    items: list[Predictor]
    of_entry: Array  # for each of the vocabulary, its predictor's position
    is_read: Array  # for each of the vocabulary. A score reads its items, and not the codes behind them
    usual_entry: Array  # for each predictor; BLANK for a code
    usual_score: Array  # for each predictor, its median as a normal score

    @classmethod
    def of(cls, card: ModelCard) -> Self:
        vocabulary, by_field = card.tokenizer.vocabulary, _of_fields(card)
        by_entry = [by_field.get(field_name(token) or "") or _of_token(card, token) for token in vocabulary.tokens]
        items = list({predictor.key: predictor for predictor in by_entry}.values())
        position = {predictor.key: number for number, predictor in enumerate(items)}
        knots, is_item = vocabulary.normal_scores, np.char.startswith(vocabulary.tokens, f"{ITEM}:")
        return cls(
            items,
            of_entry=np.array([position[predictor.key] for predictor in by_entry]),
            is_read=is_item if is_item.any() else ~is_item,
            usual_entry=np.array([vocabulary.entry(item.usual) if item.usual else BLANK for item in items]),
            usual_score=np.array([np.interp(median, *knots[key]) if key in knots else 0 for key, *_, median in items]),
        )

    def held(self, histories: Histories) -> tuple[Array, Array]:
        """Each pair of a sample and a predictor in its history, in that order."""
        sample, place = token_places(histories)
        entry = histories.store.tokens[place]
        is_read = self.is_read[entry]
        predictor, offsets = distinct_by_row(sample[is_read], self.of_entry[entry[is_read]], len(histories))
        return np.repeat(np.arange(len(histories)), np.diff(offsets)), predictor

    @torch.inference_mode()
    def log_odds_without(self, model: SavedModel, histories: Histories, predictor: Array) -> Array:
        """The calibrated log-odds of each history without its own one of `predictor`."""
        store = histories.store
        codes = store.steps.summed(np.diff(store.offsets), histories.last, histories.lengths)
        parts = bounded_batches(codes, histories.lengths)
        logits = [model.module(self._without(histories.take(rows), predictor[rows])).logits for rows in parts]
        return model.log_odds(torch.cat([torch.empty(0, model.module.target.width), *logits]).numpy())

    def _without(self, histories: Histories, predictor: Array) -> Batch:
        """Each visit that holds a sample's predictor gets a changed copy. The others are shared, as in any batch."""
        store, visit, count = histories.store, histories.visits(), len(self.items)
        sizes, wanted = store.offsets[visit + 1] - store.offsets[visit], np.repeat(predictor, histories.lengths)
        is_wanted = self.of_entry[store.tokens[ranges(store.offsets[visit], sizes)]] == np.repeat(wanted, sizes)
        holds = np.diff(offsets_of(is_wanted)[offsets_of(sizes)]) > 0
        keys, copy_of_step = np.unique(visit * (count + 1) + np.where(holds, wanted, count), return_inverse=True)
        original, lacking = np.divmod(keys, count + 1)  # an unchanged visit lacks `count`, which is no predictor

        sizes = store.offsets[original + 1] - store.offsets[original]
        place, copy = ranges(store.offsets[original], sizes), np.repeat(np.arange(len(keys)), sizes)
        own = self.of_entry[store.tokens[place]]
        is_changed = own == lacking[copy]
        entry = np.where(is_changed, self.usual_entry[own], store.tokens[place])
        # As in the store, a visit's entries are distinct and in order.
        order_keys = copy * len(self.of_entry) + entry
        kept = np.flatnonzero(entry != BLANK)
        kept = kept[np.argsort(order_keys[kept], kind="stable")]
        kept = kept[run_starts(order_keys[kept])]

        values = None
        if store.values is not None:
            values = store.values[place[kept]]
            is_reset = is_changed[kept] & (values[:, COUNT] > 0)
            values[is_reset, :COUNT] = self.usual_score[own[kept][is_reset], None]
        offsets = offsets_of(np.bincount(copy[kept], minlength=len(keys)))
        days_back = histories.days_back()
        return Batch.gather(entry[kept], offsets, copy_of_step, histories.lengths, days_back, values=values)


def token_places(histories: Histories) -> tuple[Array, Array]:
    """For each token of each history, oldest first: its sample, and its place in the store."""
    offsets, visit = histories.store.offsets, histories.visits()
    sizes, sample = offsets[visit + 1] - offsets[visit], np.repeat(np.arange(len(histories)), histories.lengths)
    return np.repeat(sample, sizes), ranges(offsets[visit], sizes)


def _of_fields(card: ModelCard) -> dict[str, Predictor]:
    """The fields of numbers, and those of words that nearly every stay has. A value of any other is like a code."""
    tokenizer, predictors = card.tokenizer, {}
    tokens = pd.Series(tokenizer.tokens)
    for field, values in tokens.groupby(tokens.map(field_name)):
        if field in tokenizer.bins:
            edges, median = tokenizer.bins[field], _median(card, field)
            usual = bin_names(field, edges)[np.searchsorted(np.float32(edges), np.float32(median))]
            predictors[field] = Predictor(field, "number", usual, median)
        elif len(values) > 1 and card.profile.field_shares.get(field, 0) >= USUAL:
            predictors[field] = Predictor(field, "choice", values.iloc[0])  # the commonest
    return predictors


def _of_token(card: ModelCard, token: str) -> Predictor:
    if token in card.tokenizer.normal_scores:
        return Predictor(token, "number", token, _median(card, token))
    return Predictor(condition_of(token), "code")


def _median(card: ModelCard, key: str) -> float:
    """Among the training visits. A format 1 model and a rare test have only their bins or their knots to go by."""
    if key in card.profile.quartiles:
        return card.profile.quartiles[key][1]
    if key in card.tokenizer.normal_scores:
        values, scores = card.tokenizer.normal_scores[key]
        return float(np.interp(0, scores, values))
    edges = card.tokenizer.bins[key] or [0.0]
    return edges[len(edges) * QUANTILES.index(0.5) // len(QUANTILES)]
