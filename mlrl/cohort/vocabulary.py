"""The tokens that a model knows and the bins for numbers, both fitted on training patients."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from mlrl.arrays import Array, digest, distinct_by_row
from mlrl.sources.column import Column
from mlrl.sources.records import Events

UNKNOWN, UNKNOWN_TOKEN = 0, "<unknown>"
QUANTILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
Bins = dict[str, list[float]]


@dataclass(frozen=True)
class VisitTokens:
    """Each visit's distinct tokens: visit v holds names[ids[offsets[v] : offsets[v + 1]]], in text order."""

    names: pa.StringArray
    ids: Array
    offsets: Array
    events: Events  # which they were made from
    numeric_fields: dict[str, Array]  # for each field of numbers, its rows among those

    @classmethod
    def of(cls, events: Events, bins: Bins, visit_count: int) -> Self:
        """A plain code is its own token, and a number gets that of its bin."""
        names, rows = events.code.values.to_pylist(), events.code.rows.copy()
        numeric = numeric_fields(events, np.ones(visit_count, bool))
        for field, where in numeric.items():
            if field in bins:
                rows[where] = len(names) + np.searchsorted(np.array(bins[field], np.float32), events.value[where])
                names += bin_names(field, bins[field])
        ordered = pa.array(sorted(set(names)), pa.string())
        ids, offsets = distinct_by_row(events.visit, Column.of(names, rows).positions_in(ordered), visit_count)
        return cls(ordered, ids, offsets, events, numeric)

    @property
    def sizes(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def fields(self) -> list[str]:
        """The field of each name."""
        return [name.partition(":")[0] for name in self.names.to_pylist()]

    def counts(self, visits: Array) -> Array:
        """How many of the chosen visits hold each name."""
        return np.bincount(self.ids[np.repeat(visits, self.sizes)], minlength=len(self.names))


@dataclass(frozen=True)
class Vocabulary:
    """The tokens that a model knows. A code is given to it as its position among them."""

    tokens: list[str]  # the unknown entry, then by falling frequency
    bins: Bins

    @classmethod
    def fit(cls, tokens: VisitTokens, bins: Bins, training_visits: Array, limit: int) -> Self:
        counts = tokens.counts(training_visits)
        commonest = np.argsort(-counts, kind="stable")[: min(limit, np.count_nonzero(counts))]
        return cls([UNKNOWN_TOKEN, *tokens.names.take(commonest).to_pylist()], bins)

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def digest(self) -> str:
        """The same for two vocabularies in which each position means the same."""
        return digest(*self.tokens)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {token: position for position, token in enumerate(self.tokens)}

    @cached_property
    def fields(self) -> set[str]:
        return {token.partition(":")[0] for token in self.tokens}

    def encode(self, tokens: VisitTokens) -> Array:
        """The vocabulary entry of each of `tokens.ids`."""
        return np.array([self._positions.get(name, UNKNOWN) for name in tokens.names.to_pylist()], np.int32)[tokens.ids]


def fit_bins(events: Events, training_visits: Array) -> Bins:
    """The upper, inclusive edge of every bin but the last, for each numeric field."""
    bins = {}
    for field, where in numeric_fields(events, training_visits).items():
        numbers = events.value[where]
        edges = np.unique(numbers)
        if len(edges) > len(QUANTILES) + 1:
            edges = np.quantile(numbers, QUANTILES, method="lower")
        bins[field] = sorted({float(f"{edge:.6g}") for edge in edges if edge < numbers.max()})
    return dict(sorted(bins.items()))


def numeric_fields(events: Events, visits: Array) -> dict[str, Array]:
    """For each field of numbers, its rows among the events of the masked visits."""
    numeric = np.flatnonzero(~np.isnan(events.value))
    numeric = numeric[visits[events.visit[numeric]]]
    field = events.code.rows[numeric]
    return {events.code.values[row].as_py(): numeric[field == row] for row in np.unique(field)}


def bin_names(field: str, edges: list[float]) -> list[str]:
    """The token of each bin, as in age:(45,65]."""
    if not edges:
        return [f"{field}:any"]
    return [
        f"{field}:<={edges[0]:g}",
        *(f"{field}:({low:g},{high:g}]" for low, high in pairwise(edges)),
        f"{field}:>{edges[-1]:g}",
    ]
