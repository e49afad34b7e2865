"""Results by sex, by age band and by the source's groups. No small group can be worked out from the others."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from mlrl.cohort.groups import groups_in, levels_of
from mlrl.cohort.small_cells import hidden_levels, listed_levels, patients_by_level
from mlrl.config import SMALLEST_GROUP
from mlrl.evaluation.intervals import Estimate, Scores
from mlrl.evaluation.tested import Tested
from mlrl.results import Subgroup

MOST_VALUES = 20
DECIMALS = 4  # of the figures of a group whose events are hidden
AT_THRESHOLD = ("recall", "specificity", "precision")


@dataclass(frozen=True)
class GroupResult:
    """One value of one group, of 11 patients or more. A count that is hidden is None."""

    group: str
    value: str
    patients: int | None
    samples: int | None
    positives: int | None
    estimates: dict[str, Estimate]  # AUROC, calibration and AT_THRESHOLD, given 11 patients of each outcome
    tested: Tested | None = field(default=None, repr=False)

    def without_events(self) -> Self:
        """A share, or observed over expected, would tell the count again, even rounded. AUROC and the slope do not.

        AUROC is a fraction of the pairs of outcomes, so it stays only if there are more pairs than its rounding shows.
        """
        if self.positives is None or self.samples is None:
            return self
        is_large = self.positives * (self.samples - self.positives) >= 10**DECIMALS
        kept = {name: estimate for name, estimate in self.estimates.items() if name in ("auroc", "slope") and is_large}
        rounded = {name: Estimate(*(round(end, DECIMALS) for end in estimate)) for name, estimate in kept.items()}
        return replace(self, positives=None, estimates=rounded)

    def without_counts(self) -> Self:
        return replace(self.without_events(), patients=None, samples=None)


def group_results(predictions: pd.DataFrame) -> Iterator[GroupResult]:
    """`predictions` has the columns that `Tested.of` needs, and the groups."""
    tested = Tested.of(predictions)
    for group, values in groups_in(predictions).items():
        level, names = levels_of(values)
        sizes = patients_by_level(level, tested.patient, len(names))
        size_hidden, *by_outcome = (
            hidden_levels(level[rows], tested.patient[rows], len(names))
            for rows in (slice(None), tested.label, ~tested.label)
        )
        events_hidden = np.any([size_hidden, *by_outcome], axis=0)
        for number in listed_levels(sizes, MOST_VALUES):
            own = tested.take(level == number)
            counts = int(sizes[number]), len(own.once), int(own.once.label.sum())
            result = GroupResult(group, names[number], *counts, _estimates(own), own)
            if size_hidden[number]:
                yield result.without_counts()
            else:
                yield result.without_events() if events_hidden[number] else result


def _estimates(tested: Tested) -> dict[str, Estimate]:
    if tested.rarer_patients < SMALLEST_GROUP:
        return {}
    at_threshold = tested.at_threshold(tested.threshold)
    shares = {name: share for name in AT_THRESHOLD if (share := at_threshold[name])}
    return {"auroc": tested.auroc(), **tested.calibration(), **shares}


def subgroup_results(predictions: pd.DataFrame, threshold: float) -> list[Subgroup]:
    """For result.json. Its exact metrics would tell a hidden count, so only groups without one have them."""
    subgroups: list[Subgroup] = []
    for result in group_results(predictions.assign(threshold=threshold, repeat=0)):
        if result.patients is None or result.samples is None or result.tested is None:
            continue
        name, own = f"{result.group}: {result.value}", result.tested
        subgroup: Subgroup = {
            "group": name,
            "patients": result.patients,
            "samples": result.samples,
            "test": None,
            "test_ci": None,
        }
        if result.estimates and result.positives is not None:
            subgroup["test"] = Scores(own.patient, own.label, own.probability, own.weight).observed(threshold)
            subgroup["test_ci"] = {name: [low, high] for name, (_, low, high) in result.estimates.items()}
        subgroups.append(subgroup)
    return subgroups
