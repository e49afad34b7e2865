"""One set of tests for every model in conf/model."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CAUSE, MODELS, NEURAL_MODELS, as_saved, cohort_of, planted_table, quick, table_overrides
from test_formulas import padded

from mlrl import api
from mlrl.cohort.outcomes import OUTCOMES, RELATED
from mlrl.cohort.splits import TRAIN
from mlrl.data.batch import Batch
from mlrl.data.datamodule import CohortDataModule
from mlrl.scoring.saved import SavedModel

every_model = pytest.mark.parametrize("model", MODELS)


@every_model
def test_it_learns_a_planted_signal(trained, model):
    assert trained(model).result["test"]["auroc"] > 0.85


@every_model
def test_padding_code_order_and_batch_mates_change_no_score(trained, model):
    module, rng = SavedModel.load(trained(model).folder).module, np.random.default_rng(0)
    histories = [[rng.permutation(20)[: rng.integers(0, 6)].tolist() for _ in range(count)] for count in (1, 40, 3, 3)]

    def scores(histories, **padding):
        return module(Batch.from_padded(*padded(histories, **padding))).logit.sigmoid().numpy()

    together = scores(histories)
    assert together.std() > 1e-4
    assert scores(histories, extra=3, filler=7) == pytest.approx(together, abs=1e-6)
    assert scores([[visit[::-1] for visit in history] for history in histories]) == pytest.approx(together, abs=1e-6)
    assert np.concatenate([scores([history]) for history in histories]) == pytest.approx(together, abs=1e-6)


@every_model
def test_a_copied_model_folder_reproduces_the_runs_predictions(trained, model, planted_file, tmp_path, mlrl):
    shutil.copytree(trained(model).folder / "model", tmp_path / "copy")
    out = tmp_path / "risks.parquet"
    mlrl("predict", f"run={tmp_path / 'copy'}", *table_overrides(planted_file), "at=every_visit", f"out={out}")
    expected = as_saved(trained(model))
    joined = expected.merge(pd.read_parquet(out), on=["patient_id", "visit_id"])
    assert len(joined) == len(expected)
    assert np.abs(joined["probability_x"] - joined["probability_y"]).max() < 1e-5


@every_model
def test_explanations_rank_the_planted_cause_first(trained, model):
    explanations = api.load(trained(model).folder).explain(planted_table(60, seed=1))
    assert explanations.groupby("code")["effect"].mean().idxmax().startswith(CAUSE)


@every_model
def test_it_gives_vectors_or_says_that_it_has_none(trained, model):
    loaded, frame = api.load(trained(model).folder), planted_table(5, seed=1)
    if model not in NEURAL_MODELS:
        with pytest.raises(api.MlrlError, match="learns no patient"):
            loaded.embed(frame)
    else:
        patients = loaded.embed(frame)["patients"]
        assert set(patients["patient_id"]) == set(frame["patient_id"])
        assert np.stack(patients["vector"]).std(0).max() > 0


@pytest.mark.parametrize("model", ["med2vec", "deep_patient"])
def test_the_unsupervised_stages_learn(trained, model):
    curves = pd.read_csv(trained(model).folder / "curves.csv")
    stages = curves[curves["stage"] != "outcome"].groupby("stage")["train_loss"]
    assert stages.ngroups == {"med2vec": 1, "deep_patient": 3}[model]
    assert (stages.last() < stages.first()).all()


@pytest.mark.parametrize("model", ["med2vec", "deep_patient", "mlrl_plus"])
def test_other_patients_codes_do_not_reach_the_weights(model, planted_file, tmp_path):
    """With one epoch, validation has nothing to choose either."""
    frame = pd.read_csv(planted_file, dtype=str)
    splits = cohort_of(*table_overrides(planted_file)).splits_table()
    frame.loc[frame["patient_id"].isin(splits.query("split != 'train'")["patient_id"]), "code"] = "5010"
    frame.to_csv(tmp_path / "changed.csv", index=False)
    weights = [
        (
            api.train(*table_overrides(path), *quick(model, 1), out=tmp_path / path.stem).folder
            / "model/weights.safetensors"
        ).read_bytes()
        for path in (planted_file, tmp_path / "changed.csv")
    ]
    assert weights[0] == weights[1]


def test_pretraining_reads_each_training_visit_once(planted_file):
    cohort = cohort_of(*table_overrides(planted_file), "data.max_visits=2")
    data, training = (
        CohortDataModule(cohort, 50, 0),
        np.flatnonzero(cohort.split[cohort.records.visits.patient] == TRAIN),
    )
    histories = data.whole_histories()
    assert histories.visits().tolist() == training.tolist()
    assert (
        data.store.steps.patient[histories.last] == data.store.steps.patient[histories.last + 1 - histories.lengths]
    ).all()
    assert data.every_visit.last.tolist() == training.tolist()
    assert data.every_visit.targets.shape == (len(training), 1 + len(OUTCOMES) + len(RELATED))


def test_an_epoch_serves_each_sample_once_as_padded_tensors(planted_file):
    data = CohortDataModule(cohort_of(*table_overrides(planted_file)), 50, 0)
    batches = list(data.train_dataloader())
    assert sum(map(len, batches)) == len(data.train)
    assert max(map(len, batches)) <= 50
    assert sum(batch.label.sum() for batch in batches) == data.train.label.sum()
    assert batches[0].codes.shape == batches[0].code_mask.shape == (*batches[0].visit_mask.shape, 5)


@pytest.mark.parametrize("model", ["transformer", "mlrl_plus"])
def test_time_aware_models_read_the_gaps(trained, model):
    module, batch = SavedModel.load(trained(model).folder).module, Batch.from_padded(*padded([[[1], [2]]]))
    assert module(batch).logit != module(replace(batch, days_back=torch.tensor([500.0, 0.0]))).logit
