"""The API in somebody else's process, and --help."""

import logging
import os
import random
import re
import signal
import sys
import warnings

import forked
import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import planted_table, quick, table_overrides
from pytorch_lightning import Callback

from mlrl import api, cli
from mlrl.config import CONF
from mlrl.isolation import CHATTY_LOGGERS

END = "data.end=2100-01-01"


def test_frames_train_evaluate_and_describe_as_files_do(trained, planted_file, tmp_path, mlrl):
    frame = pd.read_csv(planted_file, dtype=str)
    before = frame.copy()
    run = api.train(*quick("mlp"), END, data=frame, out=tmp_path / "run")
    assert run.predictions.equals(trained("mlp").predictions)
    assert frame.equals(before)

    summary = api.cohort(END, data=frame)
    assert repr(summary) in mlrl("cohort", *table_overrides(planted_file))
    assert summary.samples["label"].sum() == summary.description["positives"]

    other = planted_table(100, seed=2, prefix="new-")
    other.to_csv(tmp_path / "other.csv", index=False)
    mlrl("evaluate", f"run={run.folder}", *table_overrides(tmp_path / "other.csv"), f"out={tmp_path}/file")
    validation = api.load(run).evaluate(other, out=tmp_path / "frame", end="2100-01-01")
    assert validation.predictions.equals(pd.read_parquet(tmp_path / "file/predictions.parquet"))


def test_runs_are_shown_as_short_tables(trained):
    run = trained("mlp")
    assert len(repr(run).splitlines()) < 16
    assert f"{run.result['test']['auroc']:.3f}" in repr(run)
    assert run.metrics.loc["f1"].tolist() == [
        run.result["val"]["f1"],
        run.result["test"]["f1"],
        *run.result["test_ci"]["f1"],
    ]
    table = api.compare(run, trained("lr").folder)
    difference = run.result["test"]["auroc"] - trained("lr").result["test"]["auroc"]
    assert table.loc["mlp", "difference"] == pytest.approx(difference, abs=1e-6)


@pytest.mark.parametrize(
    ("overrides", "keywords", "message"),
    [
        (["data=mimic3"], {}, "no other source"),
        (["data.path=x.csv"], {}, r"no data\.path"),
        (["task=mortality"], {"labels": pd.DataFrame()}, "task=labels"),
        ([pd.DataFrame()], {}, "as data="),
        (["flod=1"], {}, "flod is no key"),
    ],
)
def test_arguments_that_clash_are_refused(overrides, keywords, message):
    with pytest.raises(api.MlrlError, match=message):
        api.cohort(*overrides, data=planted_table(20), **keywords)


def process_state():
    loggers = [
        logging.getLogger(),
        *(logging.getLogger(name) for name in (*CHATTY_LOGGERS, "pytorch_lightning", "mlrl")),
    ]
    return {
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),  # noqa: NPY002
        "warnings": list(warnings.filters),
        "logging": [(logger.level, list(logger.handlers), logger.disabled) for logger in loggers],
        "torch": (torch.are_deterministic_algorithms_enabled(), torch.get_num_threads(), torch.is_grad_enabled()),
        "process": (os.getcwd(), dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)),  # noqa: PTH109
    }


def test_the_callers_process_and_hydra_are_left_alone(tmp_path):
    small = quick("med2vec", 1)  # which composes, and so must come before the caller's Hydra
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    frame = planted_table(300)
    with hydra.initialize_config_dir(str(tmp_path), job_name="theirs", version_base="1.2"):
        before = process_state()
        run = api.train(*small, END, "+trainer.deterministic=true", data=frame, out=tmp_path / "run")
        api.load(run).predict(frame)
        api.build_model("mlp", api.datamodule(END, data=frame))
        with pytest.raises(api.MlrlError):
            api.train("model=nothing")
        assert process_state() == before
        theirs = hydra.compose("theirs", return_hydra_config=True)
        assert (theirs.answer, theirs.hydra.job.name, theirs.hydra.runtime.version_base) == (42, "theirs", "1.2")


def test_importing_the_api_silences_nothing():
    script = """
import logging, warnings, pytorch_lightning
level = logging.getLogger("pytorch_lightning.utilities.rank_zero").getEffectiveLevel()
from mlrl import api
assert logging.getLogger("pytorch_lightning.utilities.rank_zero").getEffectiveLevel() == level
assert not [entry for entry in warnings.filters if entry[3] and "lightning" in str(entry[3])]
"""
    forked.run([sys.executable, "-c", script])


class PressCtrlC(Callback):
    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch == 1 and not trainer.ckpt_path:
            signal.raise_signal(signal.SIGINT)


def test_ctrl_c_comes_through_and_works_a_second_time(tmp_path):
    frame, press = planted_table(300), f"+callbacks.press._target_={__name__}.PressCtrlC"
    original = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        before = process_state()
        with pytest.raises(KeyboardInterrupt):
            api.train(*quick("mlp", 3), END, press, data=frame, out=tmp_path)
        assert process_state() == before
    finally:
        signal.signal(signal.SIGINT, original)
    assert api.train(f"resume={tmp_path}", press, data=frame).result["epochs"] == 3


def options(group):
    return [f"{group}={path.stem}" for path in sorted((CONF / group).glob("*.yaml"))]


def test_help_explains_every_key(mlrl):
    choices = [
        option for group in ("data", "task", "model", "trainer", "logger", "callbacks") for option in options(group)
    ]
    for arguments in [*([command] for command in cli.COMMANDS), *(["train", choice] for choice in choices)]:
        lines = [line for line in mlrl(*arguments, "--help").splitlines() if re.match(r"  [\w.]+=", line)]
        assert lines
        assert [line for line in lines if not re.match(r"  \S+  +\S", line)] == []


def test_help_shows_only_the_commands_own_keys(mlrl):
    assert not re.search(r"model:|data[.:]|trainer", mlrl("report", "--help"))
    assert not re.search(r"optimizer|trainer|threshold", mlrl("cohort", "experiment=paper", "--help"))
    predict = mlrl("predict", "data=table", "--help")
    assert "data.columns.code" in predict
    assert not re.search(r"data\.fold|data\.splits|task:|model:", predict)
