"""One row's results by group, pooled over its folds and averaged over its seeds."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from mlrl.evaluation.intervals import RESAMPLES
from mlrl.evaluation.subgroups import COLUMNS, subgroup_results
from mlrl.report.comparison import Row, grouped
from mlrl.report.runs import Run

Group = Any  # a Subgroup, of which a mean over runs has no `samples`
FEWEST_RESAMPLES = 50


def pooled_subgroups(row: Row) -> list[Group]:
    """Every tested patient counts once, with the risk and the threshold of the fold that tested them."""
    if row.split != "test":
        return []
    folds = grouped(row.runs, lambda run: run.result["tested_fingerprint"])
    repeats = [[runs[number % len(runs)] for runs in folds] for number in range(max(map(len, folds)))]
    # The runs share the resamples that one run has, as only the width of an interval rests on them.
    resamples = max(RESAMPLES // len(row.runs), FEWEST_RESAMPLES)
    return _combined([_pooled(runs, resamples) for runs in repeats], disjoint=False)


def _pooled(runs: list[Run], resamples: int) -> list[Group]:
    tables = [run.test_predictions() for run in runs] if len(runs) > 1 else []
    if not tables or not all(set(COLUMNS) <= set(table) for table in tables):  # format 1 kept no groups there
        return _combined([run.result["subgroups"] for run in runs], disjoint=True)
    thresholds = np.repeat([run.result["threshold"] for run in runs], list(map(len, tables)))
    return subgroup_results(pd.concat(tables, ignore_index=True), thresholds, resamples)


def _combined(results: list[list[Group]], disjoint: bool) -> list[Group]:
    """The mean of each group that all results have. A mean over `disjoint` patients has their sum, and no interval."""
    combined = []
    for groups in grouped(chain(*results), lambda group: group["group"]):
        if len(groups) < len(results):
            continue
        sizes = [group["patients"] for group in groups]
        mean = {"group": groups[0]["group"], "patients": sum(sizes) if disjoint else max(sizes)}
        for key in ("test", "test_ci"):
            parts = [group[key] for group in groups]
            known = all(parts) and not (key == "test_ci" and disjoint and len(groups) > 1)
            mean[key] = (
                {name: np.mean([part[name] for part in parts], 0).tolist() for name in parts[0]} if known else None
            )
        combined.append(mean)
    return combined
