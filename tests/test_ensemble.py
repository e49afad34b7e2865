"""The ensemble, final models, and how much mlrl_plus reads in an epoch."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import cohort_of, interrupt, planted_table, quick, table_cohort, table_overrides
from pytorch_lightning import Trainer
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from mlrl import api
from mlrl.cohort.splits import TEST, TRAIN, VAL, inner_splits
from mlrl.cohort.target_spec import TargetSpec
from mlrl.data import datamodule
from mlrl.errors import MlrlError
from mlrl.evaluation.link import Link
from mlrl.models.ensemble import fit_weights
from mlrl.scoring.saved import logits_of


def test_each_training_and_validation_patient_validates_once_and_no_test_patient_is_touched():
    cohort = cohort_of("data.patients=600")
    splits = np.array(inner_splits(cohort.split, cohort.samples, 4, 0, cohort.exposure))
    assert ((splits == VAL).sum(0) == (cohort.split != TEST)).all()
    assert ((splits == TEST) == (cohort.split == TEST)).all()
    positives = np.unique(cohort.samples.patient[cohort.samples.label])
    assert np.ptp((splits[:, positives] == VAL).sum(1)) <= 1


def test_weights_follow_the_evidence_and_stay_level_without_any():
    rng = np.random.default_rng(0)
    first, second, noise = rng.normal(size=(3, 50_000))
    label = rng.random(50_000) < expit(1.5 * first + 0.5 * second - 2)
    logits = np.column_stack([first, second, noise - first])
    likelihood = Link.of(TargetSpec()).likelihood
    assert fit_weights(logits[:, None], likelihood(label[:, None])) == pytest.approx([0.75, 0.25, 0], abs=0.02)
    assert fit_weights(logits[:12, None, :2], likelihood(label[:12, None])) == pytest.approx([0.5, 0.5], abs=0.1)


def test_validation_figures_come_from_members_that_never_saw_the_patient(tmp_path):
    """Each patient has a code of their own, and chance decides who dies. So only memory could score them well."""
    table = planted_table(500).drop_duplicates("patient_id", keep="last").reset_index(drop=True)
    shuffled = table["death_date"].notna().sample(frac=1, random_state=0).to_numpy()
    table["death_date"] = (table["discharged"] + pd.Timedelta(days=9)).where(shuffled)
    data = api.datamodule(
        "data.code_level=full",
        "data.end=2100-01-01",
        data=table.assign(code=10_000 + table.index).astype({"code": str}),
    )
    keys = ["model.members=[lr]", "model.folds=3", "+model.member_keys.lr.model.inverse_penalties=[100]"]
    keys.append("+model.member_keys.lr.model.hierarchy=false")
    model = api.build_model("ensemble", data, *keys)
    model.fit(data)
    rows, label = data.cohort.rows(TRAIN), data.train.label
    seen, held_out = logits_of(model, data.train), model.out_of_fold.numpy()[rows]
    assert seen[label].min() > seen[~label].max()
    assert abs(held_out[label].mean() - held_out[~label].mean()) < 0.1
    assert model.out_of_fold[data.cohort.rows(TEST)].isnan().all()
    assert api.calibrate(model, data)._saved.card.calibration.slope < 1


def test_test_patients_change_nothing_of_the_saved_model(trained, planted_file, tmp_path):
    run, frame = trained("ensemble"), pd.read_csv(planted_file, dtype=str)
    tested = pd.read_parquet(run.folder / "splits.parquet").query("split == 'test'")["patient_id"]
    frame.loc[frame["patient_id"].isin(tested), "code"] = "5010"
    frame.to_csv(tmp_path / "changed.csv", index=False)
    other = api.train(*table_overrides(tmp_path / "changed.csv"), *quick("ensemble"), out=tmp_path / "run")
    for name in ("weights.safetensors", "model.json"):
        assert (other.folder / "model" / name).read_bytes() == (run.folder / "model" / name).read_bytes()
    assert sum(member["weight"] for member in run.result["members"]) == pytest.approx(1, abs=1e-3)
    saved = json.loads((run.folder / "model/model.json").read_text())["model"]["member_keys"]["mlp"]
    assert (saved["model"]["width"], saved["optimizer"]["learning_rate"]) == (16, 0.02)


def test_members_get_their_own_keys_and_the_seed_and_epochs_that_the_user_gave(planted_file, tmp_path):
    data = api.datamodule(*table_overrides(planted_file))

    def fitted(*keys, epochs=1):
        own = ["model.members=[mlp]", "model.folds=2", "+model.member_keys.mlp.model.width=8"]
        model = api.build_model("ensemble", data, *own, *keys)
        trainer = Trainer(max_epochs=epochs, accelerator="cpu", logger=False, default_root_dir=tmp_path)
        trainer.fit(model, data)
        return model, trainer

    model, trainer = fitted()
    others = [fitted("seed=1"), fitted("+model.member_keys.mlp.optimizer.batch_size=50"), fitted(epochs=2)]
    assert len({float(other.out_of_fold.nansum()) for other, _ in [(model, trainer), fitted(), *others]}) == 4
    for loader, histories, logits in (
        (data.val_dataloader(), data.val, model.out_of_fold[data.cohort.rows(VAL)]),
        (data.test_dataloader(), data.test, logits_of(model, data.test)),
    ):
        (validated,) = trainer.validate(model, loader, verbose=False)
        assert validated["val_auroc"] == pytest.approx(roc_auc_score(histories.label, logits), abs=1e-4)
    paper = api.datamodule("experiment=paper", "data.patients=300")
    assert not api.build_model("ensemble", paper, "model.members=[lr]").fitted[0].reads_last_visit


def test_it_resumes_within_a_member_and_only_with_its_own_settings(trained, planted_file, tmp_path, monkeypatch):
    overrides = [*table_overrides(planted_file), *quick("ensemble")]
    interrupt(monkeypatch, overrides, tmp_path, after_epochs=8)
    with pytest.raises(MlrlError, match="an interrupted run with seed=0"):
        api.train(*overrides, "seed=1", out=tmp_path)
    resumed = api.train(f"resume={tmp_path}")
    pd.testing.assert_frame_equal(resumed.predictions, trained("ensemble").predictions)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["last.ckpt"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.members=[lr,nothing]"], "Could not find 'model/nothing'"),
        (["model.members=[lr,ensemble]"], "cannot be among model.members"),
        (["model.members=[lr,lr]"], "names lr twice"),
        (["model.members=[lr]", "+model.member_keys.mlp.model.width=8"], "mlp, which is not among"),
        (["model.members=[lr]", "+model.member_keys.lr.model.width=8"], "member lr: model.width"),
        (["model.members=[lr]", "+model.member_keys.lr.last_visit=false"], "under model or optimizer"),
        (["model.members=[lr]", "model.folds=20", "data.patients=100"], "Use fewer folds"),
        (["data.fold=none", "data.test_after=2020-01-01"], "tests nobody"),
        (["data.fold=null"], "from 0 to 9, or none"),
        (["data.fold=10"], "from 0 to 9, or none"),
    ],
)
def test_bad_keys_are_refused(tmp_path, overrides, message):
    with pytest.raises(MlrlError, match=message):
        api.train("model=ensemble", "logger=csv", "data.patients=300", *overrides, out=tmp_path)


@pytest.mark.parametrize("model", ["lr", "ensemble"])
def test_a_final_model_has_no_test_patients_and_no_test_figures(planted_file, tmp_path, model):
    run = api.train(*table_overrides(planted_file), *quick(model, 2), "data.fold=none", out=tmp_path)
    assert run.result["test"] is None and not run.result["smoke_test"] and "a final model" in repr(run)
    splits = pd.read_parquet(tmp_path / "splits.parquet")["split"].value_counts()
    assert splits.to_dict() == pytest.approx({"train": 630, "val": 70}, abs=3)
    assert api.load(run).evaluate(planted_table(200, 1, "new-"), out=tmp_path / "new").result["test"]["auroc"] > 0.85


def test_a_final_model_learns_from_the_test_patients_of_a_split_file(tmp_path):
    (tmp_path / "splits.csv").write_text("patient_id,split\n0,train\n1,val\n2,test\n")
    cohort = table_cohort(tmp_path, planted_table(3, prefix=""), f"data.splits={tmp_path}/splits.csv", "data.fold=none")
    assert cohort.split.tolist() == [TRAIN, VAL, TRAIN]


@pytest.mark.parametrize(("patients", "min_steps", "steps"), [(3000, 32, 32), (3000, 1, 13), (30, 32, 1)])
def test_a_small_cohort_gets_more_steps_but_no_tiny_batches(patients, min_steps, steps):
    data = datamodule.CohortDataModule(cohort_of(f"data.patients={patients}"), 500, 0)
    sizes = [len(rows) for rows in data.training_loader("samples", False, min_steps).sampler]
    assert len(sizes) == steps
    assert sum(sizes) == len(data.train)
    assert 32 <= min(sizes) <= max(sizes) <= 500


def test_an_epoch_of_every_visit_grows_with_the_visits_and_not_with_their_square(tmp_path, monkeypatch):
    monkeypatch.setattr(datamodule, "FEW_STEPS", 0)
    days = pd.date_range("2020-01-01", periods=100, freq="2D")
    table = pd.DataFrame(
        {"patient_id": patient, "visit_id": f"{patient}-{day}", "admitted": day, "discharged": day, "code": "4280"}
        | {"inpatient": day == days[-1]}
        for patient in range(40)
        for day in days
    )
    data = datamodule.CohortDataModule(table_cohort(tmp_path, table, "task=readmission"), 50, 0)
    loader, visits, drawn = data.training_loader("visits", in_parts=False), data.cohort.training_visits.sum(), []
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        batches = list(loader)
        assert len(batches) == len(loader)
        assert sum(batch.target_mask[:, 0].sum() for batch in batches) == len(data.train)
        assert visits / 10 < sum(batch.lengths.sum() for batch in batches) < 1.2 * visits
        drawn.append({row for batch in batches for row in batch.rows.tolist()})
    assert drawn[0] != drawn[1]
