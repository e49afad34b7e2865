"""The tokens that a model knows and the bins for numbers, both fitted on training patients."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from mlrl.arrays import Array, distinct_by_row
from mlrl.sources.column import BLANK, Column
from mlrl.sources.records import Records

UNKNOWN, UNKNOWN_TOKEN = 0, "<unknown>"
QUANTILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
Bins = dict[str, list[float]]


@dataclass(frozen=True)
class VisitTokens:
    """Each visit's distinct tokens: visit v holds names[ids[offsets[v] : offsets[v + 1]]], in text order."""

    names: pa.StringArray
    ids: Array
    offsets: Array

    @classmethod
    def of(cls, records: Records, bins: Bins) -> Self:
        codes = records.codes
        names, rows = codes.token.values.to_pylist(), codes.token.rows.copy()
        for field, where in numeric_fields(records, np.ones(len(records.visits), bool)).items():
            if field in bins:
                rows[where] = len(names) + np.searchsorted(np.array(bins[field], np.float32), codes.number[where])
                names += bin_names(field, bins[field])
        ordered = pa.array(sorted(set(names)), pa.string())
        ids, filled = Column.of(names, rows).positions_in(ordered), codes.token.filled
        return cls(ordered, *distinct_by_row(codes.visit[filled], ids[filled], len(records.visits)))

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
    tokens: list[str]  # the unknown entry, then by falling frequency
    bins: Bins

    @classmethod
    def fit(cls, tokens: VisitTokens, bins: Bins, training_visits: Array, limit: int) -> Self:
        counts = tokens.counts(training_visits)
        commonest = np.argsort(-counts, kind="stable")[: min(limit, np.count_nonzero(counts))]
        return cls([UNKNOWN_TOKEN, *tokens.names.take(commonest).to_pylist()], bins)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {token: position for position, token in enumerate(self.tokens)}

    @cached_property
    def fields(self) -> set[str]:
        return {token.partition(":")[0] for token in self.tokens}

    def encode(self, tokens: VisitTokens) -> Array:
        """The vocabulary entry of each of `tokens.ids`."""
        return np.array([self._positions.get(name, UNKNOWN) for name in tokens.names.to_pylist()], np.int32)[tokens.ids]


def fit_bins(records: Records, training_visits: Array) -> Bins:
    """The upper, inclusive edge of every bin but the last, for each numeric field."""
    bins = {}
    for field, where in numeric_fields(records, training_visits).items():
        numbers = records.codes.number[where]
        edges = np.unique(numbers)
        if len(edges) > len(QUANTILES) + 1:
            edges = np.quantile(numbers, QUANTILES, method="lower")
        bins[field] = sorted({float(f"{edge:.6g}") for edge in edges if edge < numbers.max()})
    return dict(sorted(bins.items()))


def numeric_fields(records: Records, visits: Array) -> dict[str, Array]:
    """For each field of numbers, its rows among the codes of the masked visits."""
    codes = records.codes
    numeric = np.flatnonzero(~np.isnan(codes.number))
    numeric = numeric[visits[codes.visit[numeric]]]
    field = codes.token.rows[numeric]
    return {codes.token.values[row].as_py(): numeric[field == row] for row in np.unique(field) if row != BLANK}


def bin_names(field: str, edges: list[float]) -> list[str]:
    if not edges:
        return [f"{field}:any"]
    return [
        f"{field}:<={edges[0]:g}",
        *(f"{field}:({low:g},{high:g}]" for low, high in pairwise(edges)),
        f"{field}:>{edges[-1]:g}",
    ]
