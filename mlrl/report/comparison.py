"""Runs to rows: which may be averaged, which may be paired, and their differences."""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from mlrl.errors import MlrlError
from mlrl.evaluation.curves import Curve
from mlrl.evaluation.intervals import Estimate, JointAuroc, Scores
from mlrl.evaluation.rankings import RECALLS
from mlrl.evaluation.tested import weights_in
from mlrl.report.rows import Row, grouped, mean_auroc
from mlrl.report.runs import Run, RunKey
from mlrl.results import CohortDescription, Result, experiment_key

OF_EVERY_RISK = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "accuracy": "Accuracy",
    "recall": "Recall",
    "precision": "Precision",
    "specificity": "Specificity",
    "f1": "F1",
    "brier": "Brier",
}
METRICS = OF_EVERY_RISK | {"concordance": "Concordance"} | RECALLS
# The keys whose defaults a model chooses.
MODEL_OWN = ("model.", "optimizer.", "data.detail", "data.code_level", "data.clinical_score")


class Difference(NamedTuple):
    model: str
    against: str
    auroc: Estimate


@dataclass(frozen=True)
class OutsideScore:
    """A score from the user's file, on those of the leading row's test samples that have it."""

    name: str
    samples: int
    auroc: Estimate
    auprc: float
    curves: dict[str, Curve]
    differences: list[Difference]  # of each row from it

    @property
    def counts_backwards(self) -> bool:
        return self.auroc.high < 0.5


@dataclass(frozen=True)
class Comparison:
    """The rows that share their samples, and that were all tested or all only validated."""

    rows: list[Row]
    of_the_lead: list[Difference]  # from each clinical score that is not its reference
    outside: list[OutsideScore] = field(default_factory=list)
    outside_notes: list[str] = field(default_factory=list)

    @property
    def cohort(self) -> CohortDescription:
        """For what the rows share, such as the task and the samples."""
        return self.rows[0].cohort

    @property
    def with_earlier_models(self) -> list[Row]:
        """The rows, each followed by any model that it started from."""
        rows = [one for row in self.rows for one in (row, row.before) if one]
        return [alike[0] for alike in grouped(rows, lambda row: (row.label, frozenset(row.test_sets)))]

    @property
    def same_features(self) -> bool:
        """Clinical scores aside, each of which has its own."""
        return len({tuple(row.cohort["features"]) for row in self.rows if not row.is_clinical_score}) <= 1

    @property
    def lead(self) -> Row:
        """The row that the report is about. It is chosen on validation, as the best test figure would flatter."""
        return _lead_of(self.rows)

    @property
    def describing(self) -> Row:
        """The row whose cohort describes the patients: the one that reads most, as a clinical score reads little."""
        return max([self.lead, *self.rows], key=lambda row: len(row.cohort["characteristics"]))

    @property
    def why_it_leads(self) -> str:
        """A sentence, or nothing for a single row."""
        if len(self.rows) == 1:
            return ""
        where = "on these very patients, which flatters it a little" if self.is_external else "in validation"
        return f"The report is about {self.lead.label}, which had the best {in_a_sentence(self.lead.headline)} {where}."

    @property
    def is_external(self) -> bool:
        return bool(self.rows[0].first.get("external"))

    @property
    def title(self) -> str:
        outcome = self.cohort["outcome"] or f"the outcome of task={self.rows[0].first['task']}"
        study = "development and internal validation" if self.rows[0].split == "test" else "development"
        if all(row.is_updated for row in self.rows):
            study = study.replace("development", "update")
        models = "a model" if len(self.rows) == 1 else f"{len(self.rows)} models"
        return f"Predicting {outcome}: {'external validation' if self.is_external else study} of {models}"

    @property
    def differences(self) -> list[Difference]:
        """Each row against the model that it started from and its reference, `of_the_lead`, and outside scores."""
        found = [Difference(row.label, row.before.label, row.gain) for row in self.rows if row.before and row.gain]
        found += [
            Difference(row.label, row.reference.label, row.difference)
            for row in self.rows
            if row.reference and row.difference and not (row.is_clinical_score and row.reference is self.lead)
        ]
        return [*found, *self.of_the_lead, *(one for score in self.outside for one in score.differences)]


def in_a_sentence(metric: str) -> str:
    return METRICS[metric].replace("Recall", "recall")


def _lead_of(rows: list[Row]) -> Row:
    by_label = sorted(rows, key=lambda row: row.label)  # so that no test figure breaks a tie
    return max(by_label, key=lambda row: (not row.smoke_test, row.validation_score))


def _own_interval(result: Result) -> list[float]:
    assert result["test_ci"], "a smoke test has no interval"
    return result["test_ci"]["auroc"]


def compare(runs: list[Run], reference: str | None = None) -> list[Comparison]:
    """A Comparison for each set of samples. Each row is paired with the model `reference`, else lr, else the first."""
    models = sorted({run.result["model"] for run in runs})
    if reference and reference not in models:
        raise MlrlError(f"reference={reference} is not among the finished runs' models: {', '.join(models)}.")
    comparisons = []
    for alike in grouped(runs, _what_is_compared):
        rows = [Row(_each_once(repeats)) for repeats in grouped(alike, lambda run: experiment_key(run.result))]
        _label(rows)
        rows.sort(key=lambda row: row.label)
        of_the_lead = _estimate([row for row in rows if row.has_estimates], reference)
        _pair_with_earlier_models(rows)
        if not any(row.smoke_test for row in rows):
            rows.sort(key=lambda row: -row.mean(row.headline))
        comparisons.append(Comparison(rows, of_the_lead))
    return comparisons


def _pair_with_earlier_models(rows: list[Row]) -> None:
    updated = [row for row in rows if "before" in row.first]
    several = len({row.first["settings"]["init"] for row in updated}) > 1
    for row in updated:
        which = f" init={row.first['settings']['init']}" * several
        row.before = Row(_each_once([run.before for run in row.runs]), f"{row.first['model']}{which} before the update")
        if row.has_estimates:
            joint, position = _joint([*row.runs, *row.before.runs])
            row.gain = joint.mean(row.folds(position), row.before.folds(position))
            _estimate([row.before], None)


def _joint(runs: list[Run]) -> tuple[JointAuroc, dict[RunKey, int]]:
    """Their AUROCs under the same resamples, and each one's position among those by its key."""
    predictions = [run.test_predictions for run in runs]
    patients = pd.Index(pd.concat([table["patient_id"] for table in predictions]).unique()).sort_values()
    scores = [
        Scores(
            patients.get_indexer(t["patient_id"]), t["label"].to_numpy(bool), t["probability"].to_numpy(), weights_in(t)
        )
        for t in predictions
    ]
    return JointAuroc(scores), {run.key: index for index, run in enumerate(runs)}


def _what_is_compared(run: Run) -> Hashable:
    """Test figures, validation figures, external ones and those of final models are each compared apart."""
    result = run.result
    return result["fingerprint"], not result["test"], result.get("external"), result["fold"] == "none"


def _each_once(runs: list[Run]) -> list[Run]:
    """A copy or a rerun is no further evidence."""
    return [copies[0] for copies in grouped(runs, lambda run: (run.result["split_fingerprint"], run.result["seed"]))]


def _label(rows: list[Row]) -> None:
    """A row is named by its model and by the settings in which it differs from comparable rows."""
    for row in rows:
        settings, model = row.first["settings"], row.first["model"]
        differing = [
            f"{key}={json.dumps(settings.get(key), separators=(',', ':'))}".replace('"', "")
            for key in sorted({key for other in rows for key in other.first["settings"]})
            if any(
                other.first["settings"].get(key) != settings.get(key)
                for other in rows
                if other.first["model"] == model or not key.startswith(MODEL_OWN)
            )
        ]
        row.label = " ".join([model, *differing])
    for namesakes in grouped(rows, lambda row: row.label):
        for number, row in enumerate(namesakes if len(namesakes) > 1 else [], 1):
            row.label += f" (data {number})"


def _distance(one: Result, other: Result) -> tuple[bool, int]:
    """Whether two runs read different inputs, and in how many of their `data` keys they differ."""
    keys = {key for key in (*one["settings"], *other["settings"]) if key.startswith("data.")}
    differing = sum(one["settings"].get(key) != other["settings"].get(key) for key in keys)
    return one["inputs_fingerprint"] != other["inputs_fingerprint"], differing


def _estimate(rows: list[Row], reference: str | None) -> list[Difference]:
    """Sets each row's AUROC and its difference from its reference. Gives the further differences of the lead."""
    runs = [run for row in rows for run in row.runs]
    if len(runs) == 1:
        rows[0].auroc = Estimate(rows[0].mean("auroc"), *_own_interval(rows[0].first))
    if len(runs) <= 1:
        return []
    joint, position = _joint(runs)

    def difference(row: Row, other: Row) -> Estimate | None:
        """In the folds that both have."""
        own, theirs = row.folds(position), other.folds(position)
        shared = {fold: own[fold] for fold in own if fold in theirs}
        return joint.mean(shared, theirs) if shared else None

    models = sorted({row.first["model"] for row in rows})
    name = next(choice for choice in (reference, "lr", models[0]) if choice in models)
    references = [row for row in rows if row.first["model"] == name]
    for row in rows:
        own = row.folds(position)
        mean = mean_auroc(joint, own)
        row.auroc = Estimate(mean.value, *_own_interval(row.first)) if len(row.runs) == 1 else mean
        # Another model meets the reference with the nearest inputs; the reference's variants meet its first row.
        rivals = [other for other in references if other.folds(position).keys() & own.keys()]
        if row.first["model"] != name:
            rivals.sort(key=lambda other: _distance(row.first, other.first))
        if rivals and rivals[0] is not row:
            row.reference, row.difference = rivals[0], difference(row, rivals[0])

    lead = _lead_of(rows)
    scores = [row for row in rows if row.is_clinical_score and row not in (lead, lead.reference)]
    return [Difference(lead.label, row.label, gap) for row in scores if (gap := difference(lead, row))]
