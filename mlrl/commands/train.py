"""`mlrl train`, alone or as one job of a sweep."""

import json
import shlex
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from mlrl.arrays import digest
from mlrl.cohort.cohort import Cohort
from mlrl.cohort.describe import describe
from mlrl.commands.common import LatestRecords, load_cohort, plain
from mlrl.config import (
    FAILURE_FILE,
    FAILURE_HEADING,
    HARDWARE_KEYS,
    RESULT_FILE,
    RUN_FILE,
    input_paths,
    is_path_key,
    shareable_settings,
    with_absolute_paths,
)
from mlrl.errors import MlrlError
from mlrl.files import FolderBusyError, write_text
from mlrl.outputs import RUN_OUTPUTS, check_outputs
from mlrl.overrides import key_of
from mlrl.report.console import cohort_text, job_line, result_text
from mlrl.results import Result, headline
from mlrl.stored import read_run
from mlrl.training.job import Job, run_job
from mlrl.training.trainer import is_first_process
lazy from mlrl.report.page import write_report

LoadCohort = Callable[[dict[str, Any]], Cohort]
# A run folder never says which code to run, so these come from the command that resumes it.
NAMES_CODE = ("plugins", "callbacks")


def main(config: DictConfig) -> float:
    """Returns validation AUROC, or recall at 10, which is all that a hyperparameter search gets to see."""
    hydra, values = HydraConfig.get(), plain(config)
    folder = Path(hydra.runtime.output_dir)
    if hydra.mode == RunMode.MULTIRUN:
        if "cpus_per_task" in hydra.launcher:  # joblib shares the threads out itself; submitit does not
            torch.set_num_threads(hydra.launcher["cpus_per_task"] or 1)
        if hydra.job.num == 0:  # what an earlier sweep in this process read may have changed since
            _reader_of.cache_clear()
            _say_once.cache_clear()
        return _sweep_job(values, folder, Path(hydra.sweep.dir))
    try:
        result = train_and_report(values, folder, hydra.overrides.task, load_cohort, print)
    except KeyboardInterrupt, SystemExit:
        if (folder / RUN_FILE).exists():
            print(f"\nInterrupted. Go on with: {_resume_command(folder, values, hydra)}", file=sys.stderr)
        raise
    finally:
        with suppress(OSError):
            folder.rmdir()  # Hydra makes the folder before anything can refuse the run
    return _objective(result)


def _resume_command(folder: Path, values: dict[str, Any], hydra: HydraConf) -> str:
    words = ["mlrl", "train", f"resume={folder}"]
    if values["plugins"]:
        plugins = [values["plugins"]] if isinstance(values["plugins"], str) else values["plugins"]
        words.append(f"plugins={json.dumps(plugins, separators=(',', ':'), ensure_ascii=False)}")
    if values["callbacks"]:  # which an experiment may have set, so the whole command is repeated
        words += [override for override in hydra.overrides.task if key_of(override) not in ("plugins", "resume")]
        words += [
            f"--config-dir={place.path}" for place in hydra.runtime.config_sources if place.provider == "command-line"
        ]
    return shlex.join(words)


def train_and_report(
    values: dict[str, Any], folder: Path, overrides: Sequence[str], load: LoadCohort, say: Callable[[str], None]
) -> Result | None:
    """Runs or resumes one job from its composed config, and writes its report. `say` gets what there is to print."""
    resuming = bool(values["resume"])
    if values["reference"] not in (None, values["model"]["name"]):
        raise MlrlError(f"reference={values['reference']} is for a sweep (-m), and this is one run. Leave it out.")
    values = _resumed(read_run(folder)["config"], values, overrides) if resuming else values
    say = say if is_first_process(values["trainer"]) else lambda _: None
    result = _train(values, folder, folder, load, say, resuming)
    if result:
        say(result_text(result))
        say(f"Report: {write_report(folder).path}")
    return result


def _resumed(saved: dict[str, Any], composed: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """The saved config. Overrides may say where the files are and how to run; any other must repeat what it has."""
    had_callbacks = saved.get("callbacks") or {}
    if shareable_settings(had_callbacks, "callbacks.") != shareable_settings(composed["callbacks"], "callbacks."):
        raise MlrlError(
            f"The run to resume has the callbacks [{', '.join(had_callbacks)}]. Give the same ones again, since a run "
            "folder never chooses code to run."
        )
    saved["callbacks"] = composed["callbacks"]
    for key in map(key_of, overrides):
        group, _, name = key.partition(".")
        if group in (*NAMES_CODE, "resume", "hydra"):
            continue
        if group == "logger" or (key == "init" and saved.get(key)):  # which may have moved; its checksum is compared
            saved[group] = composed[group]
        elif key == "trainer":
            saved[key] = {field: value for field, value in saved[key].items() if f"{key}.{field}" not in HARDWARE_KEYS}
            saved[key] |= {field: value for field, value in composed[key].items() if f"{key}.{field}" in HARDWARE_KEYS}
        elif key in HARDWARE_KEYS or (group in ("data", "task") and is_path_key(key)):
            saved[group][name] = composed[group][name]
        elif key == "experiment":  # it sets many keys, so the whole command must be the same
            if shareable_settings(saved) != shareable_settings(composed):
                raise MlrlError("The run to resume has other settings than this experiment. Leave that override out.")
        else:
            setting = f"{key}.name" if key in ("data", "task", "model") else key
            had, given = (OmegaConf.select(OmegaConf.create(config), setting) for config in (saved, composed))
            if had != given:
                raise MlrlError(f"The run to resume has {setting}={had}, not {given}. Leave that override out.")
    return saved


def _train(
    values: dict[str, Any],
    folder: Path,
    group: Path,
    load: LoadCohort,
    say: Callable[[str], None],
    resuming: bool = False,
) -> Result | None:
    values = with_absolute_paths(values)
    job = Job.of(values)
    if not resuming:
        check_outputs(folder, RUN_OUTPUTS, input_paths(values))
    cohort = load(values)
    description = describe(cohort)
    say(cohort_text(description, table1=False))
    cohort.check_trainable()
    # A folder's name is the user's own text, so W&B gets only a digest of it.
    return run_job(job, cohort, description, folder, f"sweep-{digest(str(group.resolve()))[:8]}", resuming)


def _objective(result: Result | None) -> float:
    return result["val"][headline(result["val"])] if result and result["val"] else 0.0


@cache
def _reader_of(sweep: Path) -> LatestRecords:
    return LatestRecords()


@cache
def _say_once(sweep: Path) -> Callable[[str], None]:
    """Prints a text the first time only, as most jobs of a sweep share their cohort."""
    return cache(print)


def _sweep_job(values: dict[str, Any], folder: Path, sweep: Path) -> float:
    """A job that raised would end Hydra's sweep without a summary, so a failure is written down instead."""
    finished = (folder / RESULT_FILE).exists()
    try:
        result = _train(values, folder, sweep, partial(load_cohort, read=_reader_of(sweep)), _say_once(sweep))
    except FolderBusyError:
        print(f"{folder.name}: left to another process, which began it first", flush=True)
        return 0.0
    except Exception as error:
        message = str(error) if isinstance(error, MlrlError) else traceback.format_exc()
        print(f"{folder.name} failed: {message}", file=sys.stderr)
        with suppress(MlrlError):
            write_text(folder / FAILURE_FILE, f"{FAILURE_HEADING}\n{message}\n", private=True)
        return 0.0
    if result is None:
        return 0.0
    print(job_line(folder.name, result) + (" (finished earlier)" if finished else ""), flush=True)
    return _objective(result)
