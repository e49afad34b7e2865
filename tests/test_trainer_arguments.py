"""In a run, an argument of the Trainer does what Lightning documents or is refused by name. So do callbacks."""

import shutil
import time

import pandas as pd
import pytest
import torch
from helpers import interrupt, quick, table_overrides
from pytorch_lightning import Callback
from wandb_files import read_run

from mlrl import api
from mlrl.training.trainer import make_trainer

STEPS_PER_EPOCH = 14


@pytest.fixture
def train(planted_file, tmp_path):
    def run(*overrides, model="mlp", epochs=6, out="run"):
        return api.train(*table_overrides(planted_file), *quick(model, epochs), *overrides, out=tmp_path / out)

    return run


def assert_best_weights_were_tested(run):
    validated = run.curves.dropna(subset="val_auroc")
    best = validated.sort_values(["val_auroc", "val_loss"], ascending=[False, True]).iloc[0]
    assert run.result["val"]["auroc"] == pytest.approx(best["val_auroc"], abs=1e-6)
    assert run.result["best_epoch"] == best["epoch"]
    assert validated["val_loss"].is_unique  # no figure is left over from an earlier validation
    return validated


@pytest.mark.parametrize(
    ("arguments", "validated_steps", "epochs"),
    [
        (["max_steps=5"], [5], 1),
        (["max_steps=14"], [14], 1),
        (["max_steps=20"], [14, 20], 2),
        (["max_steps=20", "min_epochs=5"], [14, 20], 2),
        (["max_steps=20", "max_epochs=-1"], [14, 20], 2),
        (["check_val_every_n_epoch=2"], [28, 56, 70], 5),
        (["check_val_every_n_epoch=9"], [70], 5),
        (["check_val_every_n_epoch=3", "max_steps=50"], [42, 50], 4),
        (["val_check_interval=0.5", "max_epochs=2"], [7, 14, 21, 28], 2),
        (["check_val_every_n_epoch=null", "val_check_interval=30"], [30, 60, 70], 5),
        (["accumulate_grad_batches=4", "max_epochs=2"], [4, 8], 2),
        (["accumulate_grad_batches=4", "max_steps=3"], [3], 1),
        (["limit_train_batches=3", "max_epochs=2", "num_sanity_val_steps=2"], [3, 6], 2),
    ],
    ids=str,
)
def test_limits_and_intervals_validate_when_they_should(train, arguments, validated_steps, epochs):
    run = train(*(f"++trainer.{argument}" for argument in arguments), "optimizer.patience=50", epochs=5)
    assert assert_best_weights_were_tested(run)["step"].tolist() == validated_steps
    assert run.result["epochs"] == epochs
    assert run.curves["epoch"].unique().tolist() == list(range(1, epochs + 1))
    assert run.curves["train_loss"].notna().all()
    if any("max_steps" in argument for argument in arguments):
        assert not run.result["converged"]


class Slow(Callback):
    def on_train_batch_start(self, trainer, *_):
        time.sleep(2.0 if trainer.global_step == 16 else 0)


@pytest.mark.parametrize("every", [1, 4])
def test_max_time_ends_training_and_claims_no_convergence(train, every):
    slow = f"+callbacks.slow._target_={__name__}.Slow"
    run = train("+trainer.max_time=00:00:00:02", f"+trainer.check_val_every_n_epoch={every}", slow, epochs=50)
    assert assert_best_weights_were_tested(run)["step"].max() == run.curves["step"].max() <= 17
    assert not run.result["converged"]
    assert "Not converged" in repr(run)


def test_max_time_spans_pretraining(train):
    with pytest.raises(api.MlrlError, match=r"trainer\.max_time=00:00:00:01 ran out before the stage 'outcome'"):
        train("+trainer.max_time=00:00:00:01", "model.pretraining_epochs=100000", model="med2vec")


def test_patience_counts_validations_and_min_epochs_outlasts_it(train):
    run = train("optimizer.patience=2", "+trainer.check_val_every_n_epoch=2", epochs=50)
    assert run.result["epochs"] == run.result["best_epoch"] + 4
    assert run.result["converged"]
    assert train("optimizer.patience=1", "+trainer.min_epochs=12", epochs=50, out="long").result["epochs"] == 12


class RecordNorms(Callback):
    def on_before_zero_grad(self, trainer, model, optimizer):
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        if gradients:
            assert torch.nn.utils.get_total_norm(gradients) <= 0.01 + 1e-6
            model.log("clipped", 1.0, on_step=True)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_gradients_are_clipped(train, precision):
    recorder = f"+callbacks.norms._target_={__name__}.RecordNorms"
    clipping = "+trainer.gradient_clip_val=0.01", "+trainer.log_every_n_steps=1"
    run = train(*clipping, f"trainer.precision={precision}", recorder, model="mlrl", epochs=3)
    assert pd.read_csv(run.folder / "logs/version_0/metrics.csv")["clipped"].count() > STEPS_PER_EPOCH
    assert run.result["test"]["auroc"] > 0.85


@pytest.mark.parametrize(
    "argument",
    [
        "fast_dev_run=true", "overfit_batches=2", "limit_val_batches=0", "limit_train_batches=0",
        "enable_checkpointing=false", "barebones=true", "logger=false", "callbacks=[]", "max_steps=0", "max_steps=1.5",
        "max_time=60", "max_time=soon", "val_check_interval=00:00:01:00", "val_check_interval=1000",
        "limit_val_batches=0.001", "gradient_clip_val=much", "check_val_every_n_epoch=0", "epochs=3",
        "accumulate_grad_batches=0", "limit_test_batches=1", "precision=64-true",
    ],
)  # fmt: skip
def test_what_a_run_cannot_do_is_refused_by_name(train, argument):
    with pytest.raises(api.MlrlError, match=argument.partition("=")[0]):
        train(f"++trainer.{argument}")


@pytest.mark.parametrize(
    ("arguments", "after_epochs"),
    [
        (["+trainer.max_steps=50"], 2),
        (["+trainer.max_steps=20"], 2),
        (["+trainer.check_val_every_n_epoch=2"], 1),
        (["+trainer.val_check_interval=0.5", "+trainer.accumulate_grad_batches=3"], 2),
        (["+trainer.max_time=00:01:00:00"], 3),
        (["optimizer.patience=1", "+trainer.min_epochs=6"], 5),
        (["optimizer.patience=1"], None),
    ],
    ids=str,
)
def test_resuming_is_exact_under_each_even_in_a_moved_folder(
    train, planted_file, tmp_path, monkeypatch, arguments, after_epochs
):
    unbroken = train(*arguments, model="retain", epochs=8)
    overrides = [*table_overrides(planted_file), *quick("retain", 8), *arguments]
    interrupt(monkeypatch, overrides, tmp_path / "stopped", after_epochs or unbroken.result["epochs"])
    shutil.move(tmp_path / "stopped", tmp_path / "moved")
    resumed = api.train(f"resume={tmp_path}/moved")
    assert resumed.predictions.equals(unbroken.predictions)
    assert resumed.curves.equals(unbroken.curves)


def test_a_users_callbacks_join_ours_and_are_never_taken_from_a_folder(train, planted_file, tmp_path, monkeypatch):
    (tmp_path / "conf/callbacks").mkdir(parents=True)
    (tmp_path / "conf/callbacks/mine.yaml").write_text(
        f"""
keep: {{_target_: pytorch_lightning.callbacks.ModelCheckpoint, dirpath: {tmp_path}/kept, save_top_k: -1}}
stop: {{_target_: pytorch_lightning.callbacks.EarlyStopping, monitor: val_loss, min_delta: 9, patience: 2}}
bar: {{_target_: pytorch_lightning.callbacks.TQDMProgressBar}}
"""
    )
    overrides, where = [*table_overrides(planted_file), *quick("med2vec", 9), "callbacks=mine"], tmp_path / "conf"
    interrupt(monkeypatch, overrides, tmp_path / "run", 3, config_dir=where)
    with pytest.raises(api.MlrlError, match=r"has the callbacks \[keep, stop, bar\]"):
        api.train(f"resume={tmp_path}/run")
    run = api.train(f"resume={tmp_path}/run", "callbacks=mine", config_dir=where)
    assert run.result["epochs"] == len(list(tmp_path.glob("kept/*.ckpt"))) == 3
    assert str(tmp_path) not in (run.folder / "result.json").read_text()
    with pytest.raises(api.MlrlError, match=r"Cannot make callbacks\.gone"):
        train("+callbacks.gone._target_=nowhere.Gone", out="bad")


def test_wandb_has_one_run_across_a_resume(planted_file, tmp_path, monkeypatch):
    overrides = [*table_overrides(planted_file), *quick("med2vec", 3), "logger=wandb", "callbacks=lr_monitor"]
    interrupt(monkeypatch, overrides, tmp_path, 3)
    time.sleep(1)  # W&B names a folder by the second
    api.train(f"resume={tmp_path}", "callbacks=lr_monitor")
    (first, before), (second, after) = map(read_run, sorted(tmp_path.glob("wandb/offline-run-*/*.wandb")))
    assert first.run_id == second.run_id
    assert [row["epoch"] for row in before + after if "val/f1" in row] == [1, 2, 3]
    assert sum("pretraining/codes and neighbours" in row for row in before) == 2
    assert any(key.startswith("lr-AdamW") for row in after for key in row)


def test_averaged_weights_are_the_ones_that_are_tested(train):
    averaging = "+callbacks.mean._target_=pytorch_lightning.callbacks.WeightAveraging"
    run = train(averaging, "optimizer.learning_rate=0.002", "calibrate=false", epochs=2)
    assert_best_weights_were_tested(run)
    assert (
        run.result["val"]
        != train("optimizer.learning_rate=0.002", "calibrate=false", epochs=2, out="raw").result["val"]
    )
    with pytest.raises(api.MlrlError, match="StochasticWeightAveraging's weights"):
        train(averaging.replace("Weight", "StochasticWeight"), "+callbacks.mean.swa_lrs=0.01", out="swa")


def test_a_stop_that_must_wait_for_min_epochs_keeps_the_interval(train):
    run = train("optimizer.patience=1", "+trainer.min_epochs=13", "+trainer.check_val_every_n_epoch=2", epochs=50)
    assert assert_best_weights_were_tested(run)["epoch"].tolist() == [2, 4, 6, 8, 10, 12, 13]


@pytest.mark.parametrize("devices", [2, "2"])
def test_several_devices_never_start_the_command_again(devices, tmp_path):
    stage = api.TrainingStage("outcome", None, [])
    trainer = make_trainer({"accelerator": "cpu", "devices": devices}, stage, [], None, tmp_path)
    assert "MultiProcessing" in type(trainer.strategy.launcher).__name__


def test_the_progress_bar_names_the_stage(train, capsys):
    train("+trainer.enable_progress_bar=true", model="med2vec", epochs=2)
    printed = capsys.readouterr()
    assert "codes and neighbours, epoch 2" in printed.err and "outcome, epoch 2" in printed.err
    assert "val_auroc" in printed.err and "Epoch 0" not in printed.err and not printed.out
