"""`mlrl evaluate`: external validation, with the saved threshold and calibration."""

from pathlib import Path

import numpy as np
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from mlrl.cohort.cohort import SMOKE_TEST_PATIENTS, Cohort
from mlrl.cohort.describe import describe
from mlrl.cohort.splits import LEFT_OUT, TEST, CohortSettings
from mlrl.cohort.tasks import Task, make_samples
from mlrl.commands.common import source_keys
from mlrl.commands.using import Use
from mlrl.config import RESULT_FILE, RESULT_FORMAT, shareable_settings
from mlrl.data.histories import Histories
from mlrl.errors import MlrlError
from mlrl.evaluation.assessment import assess
from mlrl.files import write_json, write_table
from mlrl.report.console import counts_text, result_text
from mlrl.report.page import write_report
from mlrl.sources.column import Column
from mlrl.sources.scan import scan
from mlrl.training.folder import OUTPUTS, RUN_FILE
from mlrl.training.inputs import Inputs, settings_for
from mlrl.training.job import predictions_table, versions
from mlrl.training.saved import SavedModel


class Arguments(Use):
    patients_are_new: bool


def main(config: DictConfig) -> None:
    arguments = Arguments.of(config)
    out = arguments.out
    model = arguments.load_model(*OUTPUTS)
    if (out / RESULT_FILE).exists() or (out / RUN_FILE).exists():
        raise MlrlError(f"{out} already holds a run. Choose another folder for out.")
    task, seen = _task(arguments, model), None if arguments.patients_are_new else _seen_patients(arguments.run)
    inputs = arguments.read(model)
    cohort = _cohort(arguments, model, inputs, task, seen)
    last, label = cohort.samples.last, cohort.samples.label
    left_out = counts_text(cohort.facts.excluded - inputs.records.facts.excluded, {})
    print(*left_out, f"Testing on {len(label):,} samples, {label.sum():,} of them positive.", sep="\n")
    if not all(cohort.patients_by_outcome(TEST)):
        raise MlrlError(
            "Metrics need both outcomes among the samples that are left. "
            "If these are other people who happen to have the training patients' ids, set patients_are_new=true."
        )
    probability = model.probabilities(Histories.ending_at(inputs.timelines, last))
    smoke_test = min(cohort.patients_by_outcome(TEST)) < SMOKE_TEST_PATIENTS
    groups = {"model": model.card.model, "data": arguments.data or {}, "task": task.model_dump(mode="json")}
    result = {
        "format": RESULT_FORMAT,
        "external": True,
        **{name: group["name"] for name, group in groups.items()},
        "settings": shareable_settings(groups) | {"model.checksum": model.checksum()[:8]},
        **cohort.fingerprints(),
        **dict.fromkeys(["seed", "fold", "epochs", "training_seconds"], 0),
        "converged": True,
        "synthetic": cohort.facts.synthetic or model.card.synthetic,
        "smoke_test": smoke_test,
        "threshold": model.card.threshold,
        "val": None,
        **assess(cohort.records, task, last, label, probability, model.card.threshold, smoke_test),
        "versions": versions(),
    }
    write_json(out / "cohort.json", describe(cohort))
    write_table(
        out / "predictions.parquet", predictions_table(cohort.records, last, label, probability, TEST), private=True
    )
    write_json(out / RESULT_FILE, result)
    print(f"{result_text(result)}\nReport: {write_report(out).path}")


def _task(arguments: Arguments, model: SavedModel) -> Task:
    """The model's own task. Only a label file can differ."""
    task, given = model.card.task, arguments.task or {}
    typed = [override.partition("=")[0] for override in HydraConfig.get().overrides.task]
    for key in ("name" if key == "task" else key[5:] for key in typed if key.split(".")[0] == "task"):
        if key != "path" and given[key] != getattr(task, key):
            raise MlrlError(f"The model was trained with task.{key}={getattr(task, key)}, and is judged on that alone.")
    if task.name == "labels" and not given.get("path"):
        raise MlrlError("The model was trained on a label file. Give this data's with task=labels task.path=FILE.")
    return Task.parse(task.model_dump() | {"path": given.get("path")}, "task")


def _seen_patients(run: Path) -> Column:
    splits = run / "splits.parquet"
    if not splits.exists():
        raise MlrlError(
            f"{run} does not say which patients the model was trained on. Give the whole run folder, or state that "
            "it has seen none of these with patients_are_new=true."
        )
    table = scan(splits, ["patient_id", "split"])
    return table["patient_id"][table["split"].among(["train", "val"])]


def _cohort(arguments: Arguments, model: SavedModel, inputs: Inputs, task: Task, seen: Column | None) -> Cohort:
    records, facts = inputs.records, inputs.records.facts.copy()
    samples = make_samples(records, task, settings_for(model.card, source_keys(arguments.data or {})), facts)
    split = np.full(len(records.patients), TEST)
    if seen is not None:
        known = seen.positions_in(records.patients.id)
        split[known[known >= 0]] = LEFT_OUT
        facts.exclude("patients whom the run trained or validated on", split == LEFT_OUT)
    samples = samples.take(split[records.visits.patient[samples.last]] == TEST)
    settings, no_visit = CohortSettings(max_visits=model.card.max_visits), np.zeros(len(records.visits), bool)
    return Cohort(records, task, settings, samples, split, no_visit, inputs.tokens, model.vocabulary, facts)
