"""`mlrl evaluate`: external validation, with the saved threshold and calibration."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
from omegaconf import DictConfig

from mlrl.arrays import Array
from mlrl.cohort.cohort import SMALLEST_GROUP, SMOKE_TEST_PATIENTS, Cohort
from mlrl.cohort.describe import describe
from mlrl.cohort.samples import apply_exclusions, make_samples
from mlrl.cohort.splits import LEFT_OUT, TEST, CohortSettings, split_patients
from mlrl.cohort.tasks import Task
from mlrl.commands.using import SPLIT_KEYS, Use
from mlrl.config import RESULT_FILE, RESULT_FORMAT, shareable_settings
from mlrl.errors import MlrlError
from mlrl.evaluation.assessment import assess, predictions_table
from mlrl.files import read_table, write_json, write_table
from mlrl.outputs import EVALUATION_OUTPUTS, check_outputs, holds_run
from mlrl.report.console import counts_text, notes_text, result_text
from mlrl.report.page import write_report
from mlrl.report.tables import end_text
from mlrl.scoring.inputs import Inputs
from mlrl.sources.column import BLANK, Column, loose_ids
from mlrl.sources.settings import SourceSettings
from mlrl.training.job import versions

SAME_IDS = " If these are other people who happen to have the training patients' ids, set patients_are_new=true."


class Arguments(Use):
    patients_are_new: bool

    tests_patients: ClassVar[bool] = True


def main(config: DictConfig) -> None:
    arguments = Arguments.of(config)
    out = arguments.out
    if holds_run(out):
        raise MlrlError(f"{out} already holds a run. Choose another folder for out.")
    check_outputs(out, EVALUATION_OUTPUTS, arguments.inputs)
    model = arguments.load_model()
    seen = pa.array([], pa.string()) if arguments.patients_are_new else _seen_patients(arguments.run)
    inputs, source = arguments.read(model)
    cohort = _cohort(arguments, inputs, source, seen)
    description = describe(cohort)
    last, label, read = cohort.samples.last, cohort.samples.label, inputs.records.facts
    print(
        end_text(description),
        *counts_text(cohort.facts.excluded - read.excluded, cohort.facts.noted - read.noted),
        *notes_text(cohort.facts.notes[len(read.notes) :]),
        f"Testing on {len(label):,} samples, {label.sum():,} of them positive.",
        sep="\n",
    )
    _check_testable(cohort, "" if arguments.patients_are_new else SAME_IDS)
    predictions = predictions_table(cohort.records, last, label, model.probabilities(inputs.histories(last)), TEST)
    smoke_test = min(cohort.patients_by_outcome(TEST)) < SMOKE_TEST_PATIENTS
    groups = {
        "model": model.card.model,
        "data": _as_applied(source, cohort.settings),
        "task": cohort.task.model_dump(mode="json"),
    }
    result = {
        "format": RESULT_FORMAT,
        "external": True,
        **{name: group["name"] for name, group in groups.items()},
        "settings": shareable_settings(groups) | {"model.checksum": model.checksum()[:8]},
        **cohort.fingerprints(),
        **dict.fromkeys(["seed", "fold", "epochs", "training_seconds"], 0),
        "converged": True,
        "synthetic": cohort.facts.synthetic or model.card.synthetic,
        "private": False,
        "smoke_test": smoke_test,
        "threshold": model.card.threshold,
        "val": None,
        **assess(predictions, cohort.task, model.card.threshold, smoke_test),
        "versions": versions(),
    }
    write_json(out / "cohort.json", description)
    write_table(out / "predictions.parquet", predictions, private=True)
    write_json(out / RESULT_FILE, result)
    print(f"{result_text(result)}\nReport: {write_report(out).path}")


def _seen_patients(run: Path) -> pa.StringArray:
    splits = run / "splits.parquet"
    if not splits.exists():
        raise MlrlError(
            f"{run} does not say which patients the model was trained on. Give the whole run folder, or state that "
            "it has seen none of these with patients_are_new=true."
        )
    table = read_table(splits, ["patient_id", "split"])
    return pa.array(table["patient_id"][table["split"] != "test"].to_numpy(object), pa.string())


def _task(arguments: Arguments, task: Task) -> Task:
    """The model's own task. Only a label file can differ."""
    path = (arguments.task or {}).get("path")
    if task.name == "labels" and not path:
        raise MlrlError("The model was trained on a label file. Give this data's with task=labels task.path=FILE.")
    return Task.parse(task.model_dump() | {"path": path}, "task")


def _cohort(arguments: Arguments, inputs: Inputs, source: SourceSettings, seen: pa.StringArray) -> Cohort:
    """The samples that can be scored, of the patients whom the user's split tests and the model has not seen."""
    records, facts, task = inputs.records, inputs.records.facts.copy(), _task(arguments, inputs.task)
    chosen = {key: (arguments.data or {})[key] for key in SPLIT_KEYS}
    settings = CohortSettings.parse(chosen | {"max_visits": inputs.model.card.max_visits}, "data")
    samples = make_samples(records, task, source, facts)
    tested: Array = np.ones(len(records.patients), bool)
    if any(chosen.values()):
        split = split_patients(records, samples, settings, source.encoding, facts)
        facts.exclude("patients whom the split does not test", (split != TEST) & (split != LEFT_OUT))
        tested = split == TEST
    is_seen = Column.of(loose_ids(records.patients.id)).positions_in(loose_ids(seen)) != BLANK
    tested = apply_exclusions(facts, tested, [("patients whom the run trained or validated on", is_seen)])
    defects = ((defect.counted_as, defect.applies[samples.last]) for defect in inputs.defects)
    samples = samples.take(apply_exclusions(facts, tested[records.visits.patient[samples.last]], defects))
    split, no_visit = np.where(tested, TEST, LEFT_OUT), np.zeros(len(records.visits), bool)
    return Cohort(records, task, settings, samples, split, no_visit, inputs.tokens, inputs.model.vocabulary, facts)


def _check_testable(cohort: Cohort, remedy: str) -> None:
    if not all(cohort.patients_by_outcome(TEST)):
        raise MlrlError(f"Metrics need both outcomes among the samples that are left.{remedy}")
    if cohort.patient_count(TEST) < SMALLEST_GROUP:
        raise MlrlError(
            f"A report on fewer than {SMALLEST_GROUP} patients would give their own risks away, and only "
            f"{cohort.patient_count(TEST)} are left. `mlrl predict` scores any number.{remedy}"
        )


def _as_applied(source: SourceSettings, settings: CohortSettings) -> dict[str, object]:
    """The `data` keys that took effect, those that the model remembered included."""
    values = source.model_dump(mode="json", exclude={"conventions"})
    if "columns" in values:
        values["columns"] = values.pop("saved_columns") | values["columns"]
    return values | settings.model_dump(mode="json", include={*SPLIT_KEYS, "max_visits"})
