"""The datamodule and the models under a stock Trainer."""

import json
import sys

import forked
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import MODELS, NEURAL_MODELS, quick, table_overrides
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.tuner import Tuner
from sklearn.metrics import average_precision_score, f1_score, log_loss, roc_auc_score

from mlrl import api
from mlrl.cohort.splits import VAL

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture
def data(planted_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where a stock Trainer writes
    return api.datamodule(*table_overrides(planted_file), "optimizer.batch_size=100")


def small(name, data, *overrides):
    own = [override for override in quick(name) if override.startswith(("model.", "optimizer.learning"))]
    return api.build_model(name, data, *own, *overrides)


def pretrained(name, data):
    model = small(name, data)
    for stage in model.pretraining_stages():
        with model.in_stage(stage):
            Trainer(max_epochs=stage.epochs, **QUIET).fit(model, data)
    return model


def scores(model, histories):
    with torch.no_grad():
        return torch.cat([model.eval().predict_step(batch) for batch in histories.batches()]).numpy()


@pytest.mark.parametrize("name", MODELS)
def test_a_stock_trainer_fits_tests_predicts_and_reloads(name, data):
    model = pretrained(name, data) if name in NEURAL_MODELS else small(name, data)
    trainer = Trainer(max_epochs=4, **QUIET)
    trainer.fit(model, data)
    fitted = {key: float(value) for key, value in trainer.callback_metrics.items()}
    assert fitted.keys() >= {"val_loss", "val_auroc", "val_auprc", "val_f1", *["train_loss"] * (name in NEURAL_MODELS)}

    (tested,) = trainer.test(model, data, verbose=False)
    probability, label = torch.cat(trainer.predict(model, data)).numpy(), data.table("test")["label"]
    held_out, val = model.held_out_logits(data), scores(model, data.val)
    if held_out is not None:
        val = held_out[data.cohort.rows(VAL), 0].float().double().sigmoid().numpy()
    threshold = np.sort(val)[-data.val.label.sum()]
    assert tested == pytest.approx(
        {
            "test_auroc": roc_auc_score(label, probability),
            "test_auprc": average_precision_score(label, probability),
            "test_f1": f1_score(label, probability >= threshold),
            "test_loss": log_loss(label, probability),
        },
        abs=1e-5,
    )
    assert tested["test_auroc"] > 0.8
    assert fitted["val_f1"] == pytest.approx(f1_score(data.val.label, val >= threshold), abs=1e-6)

    trainer.save_checkpoint("saved.ckpt")
    reloaded = type(model).load_from_checkpoint("saved.ckpt")
    assert np.array_equal(torch.cat(Trainer(**QUIET).predict(reloaded, data)), probability)
    assert reloaded.hparams == model.hparams


@pytest.mark.parametrize("name", ["mlrl", "mlrl_plus"])
def test_a_stock_trainer_resumes_and_a_second_fit_goes_on(name, data):
    model = small(name, data, *["model.dropout=0", "model.code_dropout=0", "model.field_dropout=0"] * (name != "mlrl"))
    each = ModelCheckpoint("epochs", "{epoch}", save_top_k=-1)
    Trainer(max_epochs=2, callbacks=[each], **QUIET).fit(model, data)
    resumed = api.NeuralModel.load_from_checkpoint("epochs/epoch=0.ckpt")
    Trainer(max_epochs=2, **QUIET).fit(resumed, data, ckpt_path="epochs/epoch=0.ckpt")
    assert np.array_equal(scores(resumed, data.test), scores(model, data.test))
    assert all(weight.requires_grad for weight in resumed.parameters())


def test_a_stock_trainer_learns_what_a_run_learns(data, planted_file, tmp_path):
    run = api.train(*table_overrides(planted_file), *quick("mlrl", 1), out=tmp_path / "run")
    model = small("mlrl", data)
    Trainer(max_epochs=1, **QUIET).fit(model, data)
    api.calibrate(model, data).save(tmp_path / "mine")
    frame = pd.read_csv(planted_file, dtype=str)
    pd.testing.assert_frame_equal(api.load(tmp_path / "mine").predict(frame), api.load(run).predict(frame))
    best = api.NeuralModel.load_from_checkpoint(run.folder / "checkpoints/best.ckpt")
    assert np.array_equal(scores(best, data.test), scores(model, data.test))
    assert all(weight.requires_grad for weight in model.parameters())
    with pytest.raises(api.MlrlError, match="already holds a model"):
        api.load(run).save(tmp_path / "mine")


@pytest.mark.parametrize("name", ["med2vec", "deep_patient"])
def test_skipping_pretraining_says_how_to_run_it(name, data):
    with pytest.warns(UserWarning, match=r"model\.in_stage\(stage\)"):
        Trainer(fast_dev_run=True, **QUIET).fit(small(name, data), data)


def test_a_layer_that_the_user_froze_stays_frozen(data):
    model = small("retain", data)
    before = model.embedding.weight.requires_grad_(False).clone()
    Trainer(max_epochs=1, **QUIET).fit(model, data)
    assert model.embedding.weight.equal(before)


@pytest.mark.parametrize("name", ["mlrl", "mlrl_plus", "deep_patient"])
@pytest.mark.filterwarnings("ignore:.*pretrained")
@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_plain_loaders_other_precisions_and_clipping(name, precision, data):
    model, trainer = small(name, data), Trainer(max_epochs=1, precision=precision, gradient_clip_val=1, **QUIET)
    trainer.fit(model, data.train_dataloader(), data.val_dataloader())
    assert 0 < trainer.test(model, data.test_dataloader(), verbose=False)[0]["test_loss"] < 2


def test_nan_is_an_error_there_too(data):
    with pytest.raises(api.MlrlError, match="not finite"):
        Trainer(max_epochs=3, **QUIET).fit(small("mlp", data, "optimizer.learning_rate=1e30"), data)


def test_a_lightning_module_of_the_users_gets_padded_batches(data):
    class Own(LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.zeros(len(data.vocabulary))), 0

        def training_step(self, batch):
            assert batch.days_ago.shape == batch.visit_mask.shape == batch.codes.shape[:2]
            self.seen += len(batch.label)
            logit = (self.weight[batch.codes] * batch.code_mask).sum((1, 2))
            return torch.nn.functional.binary_cross_entropy_with_logits(logit, batch.label)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.1)

    model = Own()
    Trainer(max_epochs=1, **QUIET).fit(model, data)
    assert model.seen == len(data.table("train"))
    assert data.vocabulary.tokens[model.weight.argmax()] == "icd9:428"


def test_a_stock_logger_gets_no_token_or_path(data, tmp_path):
    Trainer(max_epochs=1, **QUIET).fit(small("mlp", data), data)
    logged = (tmp_path / "lightning_logs/version_0/hparams.yaml").read_text()
    assert "width: 16" in logged
    assert "icd9" not in logged and "planted" not in logged


def test_overrides_that_would_do_nothing_are_refused(data):
    with pytest.raises(api.MlrlError, match=r"trainer\.max_epochs belongs to a run"):
        api.datamodule("trainer.max_epochs=3")
    with pytest.raises(api.MlrlError, match=r"data\.fold belongs to the data"):
        api.build_model("mlp", data, "data.fold=1")


TWO_PROCESSES = """
import json, sys
from pytorch_lightning import Callback, Trainer
from mlrl import api

class Count(Callback):
    seen = 0
    def on_train_batch_start(self, trainer, model, batch, index):
        self.seen += len(batch)
    def on_train_epoch_end(self, trainer, model):
        model.log("seen", float(self.seen), sync_dist=True, reduce_fx="sum")

if __name__ == "__main__":
    data = api.datamodule(*sys.argv[1:])
    model = api.build_model("mlrl_plus", data, "model.width=8")
    trainer = Trainer(accelerator="cpu", devices=2, strategy="ddp_spawn", max_epochs=1, callbacks=[Count()])
    trainer.fit(model, data)
    shared = {key: float(value) for key, value in trainer.callback_metrics.items()}
    alone = Trainer(accelerator="cpu").validate(model, data)[0]
    print(json.dumps([shared, alone, len(data.every_visit)]))
"""


def test_two_processes_see_each_sample_once(planted_file, tmp_path):
    (tmp_path / "script.py").write_text(TWO_PROCESSES)
    command = [sys.executable, "script.py", *table_overrides(planted_file)]
    printed = forked.run(command, cwd=tmp_path).stdout
    shared, alone, samples = json.loads(printed.splitlines()[-1])
    assert shared["seen"] == samples
    assert {key: shared[key] for key in alone} == pytest.approx(alone, abs=1e-6)


@pytest.mark.parametrize("name", ["lr", "retain"])
def test_another_folds_vocabulary_is_refused(name, data, planted_file):
    model, trainer = small(name, data), Trainer(max_epochs=1, **QUIET)
    trainer.fit(model, data)
    assert type(model).load_from_checkpoint(trainer.checkpoint_callback.best_model_path).vocabulary == data.vocabulary
    other = api.datamodule(*table_overrides(planted_file), "data.fold=1")
    for use, given in ((trainer.test, other), (trainer.predict, other.val_dataloader()), (Trainer(**QUIET).fit, other)):
        with pytest.raises(api.MlrlError, match="another vocabulary"):
            use(model, given)


def test_the_tuner_overfitting_and_several_loaders(data):
    model, trainer = small("mlp", data), Trainer(max_epochs=2, overfit_batches=2, **QUIET)
    found = Tuner(Trainer(**QUIET)).lr_find(model, datamodule=data, num_training=20).suggestion()
    trainer.fit(model, data)
    assert (trainer.global_step, trainer.optimizers[0].param_groups[0]["lr"]) == (4, found)
    logged = Trainer(**QUIET).validate(model, [data.val_dataloader(), data.test_dataloader()], verbose=False)[0]
    assert logged["val_auroc/dataloader_idx_1"] == pytest.approx(
        roc_auc_score(data.test.label, scores(model, data.test))
    )


def test_a_batch_knows_its_rows(data):
    label = data.table("train")["label"].to_numpy()
    assert all(np.array_equal(label[batch.rows], batch.label) for batch in data.train_dataloader())


def test_a_loaded_model_can_be_trained_further(trained, data):
    loaded = api.load(trained("mlp"))
    before = scores(loaded.module, data.test)
    Trainer(max_epochs=1, **QUIET).fit(loaded.module, data)
    assert not np.array_equal(scores(loaded.module, data.test), before)


def test_an_exact_fit_follows_its_own_seed(data):
    models = [small("lightgbm", data, f"seed={seed}") for seed in (1, 2)]
    with pytest.raises(api.MlrlError, match="has not been fitted"):
        api.calibrate(small("lr", data), data)
    for model in models:
        model.fit(data)
    assert not np.array_equal(*(scores(model, data.test) for model in models))
