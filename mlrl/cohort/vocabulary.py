"""The tokens that a model knows, and how it reads numbers. Both are fitted on training patients."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mlrl.arrays import Array, digest
from mlrl.cohort.lineage import parents
from mlrl.cohort.normal_scores import NormalScores
from mlrl.cohort.target_spec import TargetSpec
from mlrl.sources.column import BLANK

UNKNOWN, UNKNOWN_TOKEN = 0, "<unknown>"
QUANTILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
Bins = dict[str, list[float]]


@dataclass(frozen=True)
class Vocabulary:
    """The tokens that a model knows, and what it predicts. A code is given to it as its position among them."""

    tokens: list[str]  # the unknown entry, then by falling frequency
    bins: Bins
    normal_scores: NormalScores = field(default_factory=dict)  # of each quantity: a test or field read as numbers
    detailed: bool = False  # as in the tokenizer
    target: TargetSpec = field(default_factory=TargetSpec)
    unlearned: list[str] = field(default_factory=list)  # as in the tokenizer

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"target": self.target.model_dump()}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return replace(cls(**values), target=TargetSpec(**values.get("target", {})))

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def digest(self) -> str:
        """The same for two vocabularies in which each position and each number means the same."""
        knots = (np.array(knots) for knots in self.normal_scores.values())
        return digest(*self.tokens, *knots, self.target.model_dump_json())

    @cached_property
    def fields(self) -> set[str]:
        return {token.partition(":")[0] for token in self.tokens}

    @cached_property
    def quantity(self) -> Array:
        """For each entry, its quantity's position in `normal_scores`, or BLANK. All of a field's bins have the same."""
        position = {name: number for number, name in enumerate(self.normal_scores)}
        return np.array([position.get(token, position.get(token.partition(":")[0], BLANK)) for token in self.tokens])

    def has_learned(self, entry: int) -> bool:
        return entry != UNKNOWN and entry not in self._unlearned_entries

    @cached_property
    def _unlearned_entries(self) -> set[int]:
        return set(map(self.entry, self.unlearned))

    def entries(self, names: pa.StringArray) -> Array:
        """The `entry` of each name."""
        return np.array([self.entry(name) for name in names.to_pylist()], np.int32)

    def entry(self, name: str) -> int:
        """A name's position among the tokens. With `detailed`, an ICD code may get its nearest parent's."""
        if name in self._positions or not self.detailed:
            return self._positions.get(name, UNKNOWN)
        return next((self._positions[parent] for parent in parents(name) if parent in self._positions), UNKNOWN)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {token: position for position, token in enumerate(self.tokens)}


def fit_bins(numbers: Array) -> list[float]:
    """The upper, inclusive edge of every bin but the last."""
    edges = np.unique(numbers)
    if len(edges) > len(QUANTILES) + 1:
        edges = np.quantile(numbers, QUANTILES, method="lower")
    return sorted({float(f"{edge:.6g}") for edge in edges if edge < numbers.max()})


def bin_names(field: str, edges: list[float]) -> list[str]:
    """The token of each bin, as in age:(45,65]."""
    if not edges:
        return [f"{field}:any"]
    return [
        f"{field}:<={edges[0]:g}",
        *(f"{field}:({low:g},{high:g}]" for low, high in pairwise(edges)),
        f"{field}:>{edges[-1]:g}",
    ]
