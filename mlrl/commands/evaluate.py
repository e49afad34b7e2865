"""`mlrl evaluate`: external validation, with the saved threshold and calibration."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from omegaconf import DictConfig

from mlrl.arrays import Array
from mlrl.cohort.cohort import SAME_IDS, Cohort
from mlrl.cohort.describe import describe
from mlrl.cohort.fingerprints import fingerprints
from mlrl.cohort.samples import apply_exclusions
from mlrl.cohort.seen import UNSEEN, Seen
from mlrl.cohort.splits import LEFT_OUT, TEST, CohortSettings, split_patients
from mlrl.cohort.task import Task
from mlrl.cohort.tasks import build_task, make_samples
from mlrl.commands.using import Use
from mlrl.config import A_FILE, RESULT_FILE, RESULT_FORMAT, SMALLEST_GROUP, SPLIT_KEYS, is_path_key, shareable_settings
from mlrl.errors import MlrlError
from mlrl.files import write_json, write_table
from mlrl.outputs import EVALUATION_OUTPUTS, check_outputs, holds_run
from mlrl.report.cohort_tables import end_text, left_out_in_reading
from mlrl.report.console import counts_text, flow_text, notes_text, result_text, samples_text
from mlrl.report.page import write_report
from mlrl.results import Result
from mlrl.scoring.earlier import seen_patients
from mlrl.scoring.inputs import Inputs
from mlrl.scoring.judging import judge_of
from mlrl.scoring.moments import scorable
from mlrl.sources.source import Source
from mlrl.training.job import versions


class Arguments(Use):
    patients_are_new: bool

    tests_patients: ClassVar[bool] = True


@dataclass(frozen=True)
class Validation:
    inputs: Inputs
    source: Source
    task_files: Mapping[str, Any]  # this data's, by `task` key, such as the path of its labels
    split_keys: Mapping[str, Any]  # the `data` keys that choose whom to test
    seen: Seen | None  # the patients whom the model learned from; None if these are stated to be new


def main(config: DictConfig) -> None:
    arguments = Arguments.of(config)
    check_output_folder(arguments.out, arguments.inputs)
    model = arguments.load_model()
    seen = None if arguments.patients_are_new else seen_patients(arguments.run, model)
    inputs, source = arguments.read(model, scorable)
    task_files = {key: value for key, value in (arguments.task or {}).items() if is_path_key(key) and value}
    split_keys = {key: (arguments.data or {})[key] for key in SPLIT_KEYS}
    validate(Validation(inputs, source, task_files, split_keys, seen), arguments.out, print)


def check_output_folder(out: Path, inputs: list[Path]) -> None:
    if holds_run(out):
        raise MlrlError(f"{out} already holds a run. Choose another folder for out.")
    check_outputs(out, EVALUATION_OUTPUTS, inputs)


def validate(validation: Validation, out: Path, say: Callable[[str], None]) -> Result:
    """Tests the model, and writes the result, the predictions and a report in `out`."""
    inputs, model = validation.inputs, validation.inputs.model
    cohort, read = _cohort(validation), inputs.records.metadata
    description = describe(cohort, model.card.development)
    lines = [
        end_text(description),
        *counts_text(Counter(left_out_in_reading(description)) - read.excluded, {}),
        *flow_text(description),
        *counts_text({}, cohort.metadata.noted - read.noted),
        *notes_text(cohort.metadata.notes[len(read.notes) :]),
        f"Testing on {samples_text(description)}.",
    ]
    say("\n".join(lines))
    _check_testable(cohort, f" {SAME_IDS}" if (cohort.exposure != UNSEEN).any() else "")
    histories, judge = inputs.histories(cohort.samples), judge_of(model, cohort)
    predictions, smoke_test = judge.predictions(TEST, histories), cohort.has_few(TEST)
    groups = {
        "model": model.card.model,
        "data": _as_applied(validation.source, cohort.settings),
        "task": model.card.task,
    }
    result: Result = {
        "format": RESULT_FORMAT,
        "external": True,
        "model": model.card.model["name"],
        "data": validation.source.name,
        "task": cohort.task.name,
        "question": description["task"],
        "settings": shareable_settings(groups) | {"model.checksum": model.checksum()[:8]},
        **fingerprints(cohort),
        "seed": 0,
        "fold": 0,
        "epochs": 0,
        "best_epoch": 0,
        "training_seconds": 0,
        "converged": True,
        "synthetic": cohort.metadata.synthetic or model.card.synthetic,
        "private": False,
        "smoke_test": smoke_test,
        "threshold": model.card.threshold,
        "val": None,
        **judge.assess(predictions, smoke_test),
        "predictors": judge.predictors(predictions, histories),
        "versions": versions(),
    }
    write_json(out / "cohort.json", description)
    write_table(out / "predictions.parquet", predictions, private=True)
    write_json(out / RESULT_FILE, result)
    say(f"{result_text(result)}\nReport: {write_report(out).path}")
    return result


def _task(validation: Validation) -> Task:
    """The model's own task. Only its files can differ, and must."""
    task, files = validation.inputs.task, validation.task_files
    needed = {key for key, value in validation.inputs.model.card.task.items() if is_path_key(key) and value == A_FILE}
    if missing := needed - files.keys():
        raise MlrlError(
            f"The model was trained on a label file. Give this data's with task={task.name} "
            f"task.{min(missing)}=FILE, or in Python with labels=."
        )
    if files.keys() - needed:
        raise MlrlError(f"A model of task={task.name} has no use for a label file. Leave it out.")
    return build_task({**dict(task), **files})


def _cohort(validation: Validation) -> Cohort:
    """The samples that can be scored, of the patients whom the user's split tests and the model has not seen."""
    inputs, source, task = validation.inputs, validation.source, _task(validation)
    records, metadata, tokenizer = inputs.records, inputs.records.metadata.copy(), inputs.model.card.tokenizer
    settings = CohortSettings.parse({**validation.split_keys, "max_visits": tokenizer.max_visits}, "data")
    samples = make_samples(records, task, source, metadata)
    tested: Array = np.ones(len(records.patients), bool)
    exposure = (validation.seen or Seen()).exposure(records)
    if any(validation.split_keys.values()):
        split = split_patients(records, samples, settings, source.encoding, metadata, Seen().exposure(records))
        metadata.exclude("patients whom the split does not test", (split != TEST) & (split != LEFT_OUT))
        tested = split == TEST
    metadata.exclude("patients whom the run trained or validated on", tested & (exposure != UNSEEN))
    tested &= exposure == UNSEEN
    left_out = [("samples of patients who are not tested", ~tested[samples.patient])]
    left_out += [(defect.counted_as, defect.applies) for defect in inputs.defects(samples)]
    samples = samples.take(apply_exclusions(metadata, np.ones(len(samples), bool), left_out))
    split, no_step = np.where(tested, TEST, LEFT_OUT), np.zeros(len(inputs.tokens.steps), bool)
    return Cohort(records, task, settings, samples, split, no_step, tokenizer, inputs.tokens, metadata, exposure)


def _check_testable(cohort: Cohort, remedy: str) -> None:
    if not len(cohort.samples):
        raise MlrlError(f"No sample is left to test. The run's own training and validation patients never are.{remedy}")
    for when, counts in cohort.patients_by_outcome(TEST).items():
        if not all(counts):
            raise MlrlError(f"Metrics need both outcomes{when} among the samples that are left.{remedy}")
    if cohort.patient_count(TEST) < SMALLEST_GROUP:
        raise MlrlError(
            f"A report on fewer than {SMALLEST_GROUP} patients would give their own risks away, and only "
            f"{cohort.patient_count(TEST)} are left. `mlrl predict` scores any number.{remedy}"
        )


def _as_applied(source: Source, settings: CohortSettings) -> dict[str, object]:
    """The `data` keys that took effect, those that the model remembered included."""
    values = source.model_dump(mode="json", exclude=source.not_keys)
    if "saved_columns" in values:
        values["columns"] = values.pop("saved_columns") | values["columns"]
    return values | settings.model_dump(mode="json", include={*SPLIT_KEYS, "max_visits"})
