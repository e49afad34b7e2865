"""The tree of ICD codes. A principal diagnosis has a tree of its own, of the same shape."""

from collections import Counter

import numpy as np

from mlrl.arrays import Array
from mlrl.cohort.code_levels import at_level, is_icd
from mlrl.sources.chapters import chapter_of
from mlrl.sources.principal import split_principal

FEWEST_STEPS = 5  # in training, for a code below a category to be told from its parent
SHORTEST_GROUP = 2


def parents(token: str) -> list[str]:
    """From the nearest up to its category: icd9:4282 and icd9:428 for icd9:42823. None for what is no ICD code."""
    role, code = split_principal(token)
    return [role + code[:length] for length in range(len(code) - 1, len(at_level(code, "category")) - 1, -1)]


def ancestors(token: str) -> list[str]:
    """The groups that hold a token, widest first: its chapter, then each start of its code from two characters on."""
    role, code = split_principal(token)
    if not (is_icd(code) or chapter_of(code)):
        return []
    system, _, digits = code.partition(":")
    starts = [f"{system}:{digits[:length]}" for length in range(SHORTEST_GROUP, len(digits))]
    return [role + group for group in (chapter_of(code), *starts) if group]


def with_categories(names: list[str], counts: Array) -> tuple[list[str], Array]:
    """The names followed by the categories that they lack, and how much each deserves a place in a vocabulary.

    A category counts all codes below it, so it is kept whenever one of them is. A rare one of those counts nothing.
    """
    totals = Counter(dict(zip(names, counts.tolist(), strict=True)))
    for name, count in zip(names, counts.tolist(), strict=True):
        if above := parents(name):
            totals[above[-1]] += count
            totals[name] = count if count >= FEWEST_STEPS else 0
    return list(totals), np.array(list(totals.values()), np.int64)
