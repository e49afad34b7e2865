"""A row of a comparison: the runs that differ only in seed and fold."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from mlrl.cohort.groups import OWN_COLUMNS
from mlrl.cohort.splits import DEALT_AROUND
from mlrl.config import SPLIT_KEYS
from mlrl.evaluation.intervals import Estimate, JointAuroc
from mlrl.evaluation.subgroups import GroupResult, group_results
from mlrl.evaluation.tested import Tested
from mlrl.registry import CLINICAL_SCORES
from mlrl.report.runs import Run, RunKey
from mlrl.results import CohortDescription, Result, final_metrics, headline


@dataclass(eq=False)
class Row:
    runs: list[Run]
    label: str = ""
    auroc: Estimate | None = None
    difference: Estimate | None = None  # of AUROC, from `reference`
    reference: Row | None = field(default=None, repr=False)
    before: Row | None = None  # the model that its runs started from
    gain: Estimate | None = None  # of AUROC, over that

    @property
    def first(self) -> Result:
        return self.runs[0].result

    @cached_property
    def cohort(self) -> CohortDescription:
        return self.runs[0].cohort()

    @property
    def split(self) -> str:
        return "test" if self.first["test"] else "val"

    @property
    def smoke_test(self) -> bool:
        return any(run.result["smoke_test"] for run in self.runs)

    @property
    def headline(self) -> str:
        return headline(final_metrics(self.first))

    @property
    def ranks_diagnoses(self) -> bool:
        return self.headline != "auroc"

    @property
    def horizons(self) -> list[int]:
        return list(map(int, final_metrics(self.first).get("horizons", [])))

    @property
    def has_intervals(self) -> bool:
        """Whether it was tested on enough patients for them."""
        return self.split == "test" and not self.smoke_test

    @property
    def has_estimates(self) -> bool:
        """Whether it gives risks, with intervals."""
        return self.has_intervals and not self.ranks_diagnoses

    @property
    def is_updated(self) -> bool:
        """Whether its runs started from a saved model."""
        return "init" in self.first["settings"]

    @property
    def stops_on(self) -> str:
        """The validation figure that chose its epoch."""
        return "loss" if self.horizons or self.ranks_diagnoses else "AUROC"

    def has(self, metric: str) -> bool:
        return all(metric in final_metrics(run.result) for run in self.runs)

    @property
    def has_folds(self) -> bool:
        """Whether its test patients were dealt at random, so that other folds would test others."""
        if DEALT_AROUND in self.cohort["noted"]:
            return False
        return not (self.first.get("external") or self.first["settings"].keys() & {f"data.{key}" for key in SPLIT_KEYS})

    @property
    def is_clinical_score(self) -> bool:
        return self.first["model"] in CLINICAL_SCORES

    def values(self, metric: str) -> list[float]:
        return [final_metrics(run.result)[metric] for run in self.runs]

    def mean(self, metric: str) -> float:
        """Over seeds within each fold, then over folds."""
        folds = grouped(self.runs, lambda run: run.result["split_fingerprint"])
        return float(np.mean([np.mean([final_metrics(run.result)[metric] for run in runs]) for runs in folds]))

    def spread(self, metric: str) -> float | None:
        return float(np.std(self.values(metric), ddof=1)) if len(self.runs) > 1 else None

    @property
    def validation_score(self) -> float:
        """Its `headline` metric there. An external validation has only its own."""
        return float(np.mean([(run.result["val"] or final_metrics(run.result))[self.headline] for run in self.runs]))

    def folds(self, position: Mapping[RunKey, int]) -> dict[str, list[int]]:
        """For each fold, the `position` of each of its runs' keys."""
        seeds = grouped(self.runs, lambda run: run.result["split_fingerprint"])
        return {runs[0].result["split_fingerprint"]: [position[run.key] for run in runs] for runs in seeds}

    @property
    def test_sets(self) -> dict[str, list[Run]]:
        """The runs, by the fingerprint of the samples that they test."""
        sets = grouped(self.runs, lambda run: run.result["tested_fingerprint"])
        return {runs[0].result["tested_fingerprint"]: runs for runs in sets}

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Every tested sample once for each seed, with the risk and the threshold of the fold that tested it."""
        sets = self.test_sets.values()
        repeats = [(repeat, runs[repeat % len(runs)]) for repeat in range(max(map(len, sets))) for runs in sets]
        tables = [run.test_predictions.assign(threshold=run.result["threshold"], repeat=n) for n, run in repeats]
        return pd.concat(tables, ignore_index=True, join="inner")

    def by_sample[Table: (pd.Series, pd.DataFrame)](self, values: Table) -> Table:
        """From values for the rows of `predictions` to each sample's mean over seeds, indexed to pair with others."""
        return values.groupby(
            [self.predictions[key] for key in ("patient_id", "visit_id", "time")], dropna=False
        ).mean()

    @cached_property
    def tested(self) -> Tested:
        return Tested.of(self.predictions)

    @cached_property
    def calibration(self) -> dict[str, Estimate]:
        return self.tested.calibration()

    @cached_property
    def groups(self) -> list[GroupResult]:
        if set(OWN_COLUMNS) <= set(self.predictions):
            return list(group_results(self.predictions))
        return self._groups_of_format_1()

    def _groups_of_format_1(self) -> list[GroupResult]:
        """Its predictions have no groups, so this is the mean of its results. It hid no count for another's sake."""
        stored = [group for run in self.runs for group in run.result["subgroups"] if group["test"]]
        results = []
        for alike in grouped(stored, lambda group: group["group"]):
            if len(alike) == len(self.runs):
                auroc = float(np.mean([(group["test"] or {})["auroc"] for group in alike]))
                ends = (alike[0]["test_ci"] or {})["auroc"] if len(alike) == 1 else [np.nan, np.nan]
                name, _, value = alike[0]["group"].partition(": ")
                results.append(GroupResult(name, value, None, None, None, {"auroc": Estimate(auroc, *ends)}))
        return results


def mean_auroc(joint: JointAuroc, folds: Mapping[str, list[int]]) -> Estimate:
    value, low, high = joint.mean(folds)
    return Estimate(value, max(low, 0), min(high, 1))


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
