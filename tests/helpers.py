import copy
import functools
import itertools
import re
import sys
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
from forked import save_nothing
from matplotlib.figure import Figure

from mlrl import api
from mlrl.commands.common import load_cohort, plain
from mlrl.config import CONF
from mlrl.registry import CLINICAL_SCORES
from mlrl.sources import read_records
from mlrl.training.callbacks import LastCheckpoint

ROOT = Path(__file__).parent.parent
TRAIN = [sys.executable, str(ROOT / "train.py")]
MODELS = sorted({path.stem for path in (CONF / "model").glob("*.yaml")} - set(CLINICAL_SCORES))  # those that learn
NEURAL_MODELS = [name for name in MODELS if name not in ("lr", "lightgbm", "ensemble")]
CAUSE = "icd9:428"
SMALL = {"width": 16, "hidden": 8, "attention_width": 8, "heads": 2, "pretraining_epochs": 2, "min_data_in_leaf": 10}


def config_of(*overrides):
    return copy.deepcopy(_composed(overrides))


@functools.cache
def _composed(overrides):
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return plain(hydra.compose("train", list(map(str, overrides))))


def cohort_of(*overrides, read=read_records):
    return load_cohort(config_of(*overrides), read)


def table_overrides(path):
    return ["data=table", f"data.path={path}", "data.end=2100-01-01"]


def table_cohort(tmp_path, table, *overrides, name="visits.csv"):
    """`table` is a file's text, its bytes or a frame."""
    content = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return cohort_of(*table_overrides(tmp_path / name), *overrides)


def samples_of(cohort):
    """{(patient, last visit): (label, each visit's tokens)}"""
    samples, records = cohort.samples, cohort.records
    patient_ids, visit_ids = records.patients.id.to_pylist(), records.visits.id.to_pylist()
    return {
        (patient_ids[patient], visit_ids[visit]): (int(label), history)
        for patient, visit, label, history in zip(
            samples.patient, samples.visit, samples.label, histories_of(cohort), strict=True
        )
    }


def histories_of(cohort):
    """For each sample, the tokens of each of its steps."""
    names, tokens, steps = cohort.tokens.names.to_pylist(), cohort.tokens, cohort.tokens.steps
    last, lengths = steps.read_by(cohort.samples, cohort.tokenizer.reach)
    read = iter(steps.history(last, lengths))
    return [
        [
            [names[i] for i in tokens.ids[tokens.offsets[step] : tokens.offsets[step + 1]]]
            for step in itertools.islice(read, length)
        ]
        for length in lengths
    ]


def labels_of(cohort):
    return {visit: label for (_, visit), (label, _) in samples_of(cohort).items()}


def quick(model, epochs=6):
    """Overrides for a small, fast version of a model."""
    own = config_of(f"model={model}")["model"]
    sizes = SMALL | ({"width": 64} if model == "deep_patient" else {})
    shrunk = [f"model.{key}={value}" for key, value in sizes.items() if key in own]
    if model == "ensemble":
        shrunk = ["model.members=[mlp,lr]", "model.folds=2", "+model.member_keys.mlp.model.width=16"]
    fast = ["optimizer.learning_rate=0.02", "optimizer.batch_size=100", f"trainer.max_epochs={epochs}"]
    return [f"model={model}", *shrunk, *fast, "logger=csv", "trainer=cpu"]


def as_saved(run):
    """The predictions that the saved model made. An ensemble's for validation are out of fold."""
    return run.predictions.query("split == 'test'") if "members" in run.result else run.predictions


def planted_table(patients=700, seed=0, prefix="planted-id-"):
    """Random codes, but for one: heart failure in the last stay, which nearly always kills within 90 days."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(patients):
        day = pd.Timestamp("2020-01-01") + pd.Timedelta(days=int(rng.integers(700)))
        person = {
            "patient_id": f"{prefix}{number}",
            "sex": "FM"[number % 2],
            "birth_date": f"{1935 + number % 50}-06-01",
        }
        count, sick, stays = rng.integers(1, 5), rng.random() < 0.4, []
        for visit in range(count):
            day += pd.Timedelta(days=int(rng.integers(120, 200)))
            codes = [f"{code}0" for code in rng.choice(np.arange(500, 520), rng.integers(1, 5), replace=False)]
            codes += ["4280"] if sick and visit == count - 1 else []
            stay = {"visit_id": f"{prefix}{number}-{visit}", "admitted": day, "discharged": day + pd.Timedelta(days=3)}
            stays += [stay | {"code": code} for code in codes]
        death = day + pd.Timedelta(days=30) if rng.random() < (0.95 if sick else 0.03) else pd.NaT
        rows += [person | stay | {"death_date": death} for stay in stays]
    return pd.DataFrame(rows)


def counts_of(cohort):
    return len(cohort.samples), int(cohort.samples.label.sum())


def unended(tmp_path, table, *overrides):
    """The cohort of a table whose end is left for mlrl to find."""
    return table_cohort(tmp_path, table, "data.end=null", *overrides)


def write_tables(folder, **tables):
    for name, text in tables.items():
        (folder / f"{name}.csv").write_text(text)
    return f"data.path={folder}"


def write_meds(folder, events):
    """`events` are (subject, time, code) or (subject, time, code, visit id)."""
    frame = pd.DataFrame([(*event, None)[:4] for event in events], columns=["subject_id", "time", "code", "hadm_id"])
    (folder / "data").mkdir(parents=True, exist_ok=True)
    frame.assign(time=pd.to_datetime(frame["time"], format="ISO8601")).to_parquet(folder / "data/0.parquet")
    return "data=meds", f"data.path={folder}"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def is_file(block):
    """A block that begins with a file's name as a comment is that file."""
    return re.match(r"# (\S+\.(py|yaml))\n", block)


def example_files(page, folder):
    for block in blocks(page, "python") + blocks(page, "yaml"):
        if named := is_file(block):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(block)


def without_figures(monkeypatch):
    """Reports then get blank figures, in empty files."""
    blank = Figure()
    monkeypatch.setattr(Figure, "savefig", save_nothing)
    for name in ("curve_figure", "calibration_figure", "flow_figure"):
        monkeypatch.setattr(f"mlrl.report.figures.{name}", lambda *_: blank)


def interrupt(monkeypatch, overrides, folder, after_epochs, **arguments):
    """Trains until so many epochs of any stage are saved."""
    save, epochs = LastCheckpoint.on_train_epoch_end, itertools.count(1)

    def save_and_stop(*hook_arguments):
        save(*hook_arguments)
        if next(epochs) == after_epochs:
            raise TimeoutError

    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(LastCheckpoint, "on_train_epoch_end", save_and_stop)
        api.train(*overrides, out=folder, **arguments)
