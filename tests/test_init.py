"""Starting from a saved model: what is taken over, whom it may be tested on, and what the report says."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import MODELS, NEURAL_MODELS, interrupt, planted_table, quick
from hypothesis import given
from hypothesis import strategies as st

from mlrl import api
from mlrl.cohort.seen import TRAINED, UNSEEN, VALIDATED
from mlrl.cohort.splits import TEST, VAL, _by_fold
from mlrl.scoring.saved import logits_of

BRIEF = ["data.end=2100-01-01", "logger=csv", "trainer=cpu", "trainer.max_epochs=2"]
AS_ICD10 = {"4280": "I50.9", "5110": "R09.1", "5070": "J69.0", "5140": "J81.1"}


@pytest.fixture(scope="module")
def second_site():
    return planted_table(400, seed=1, prefix="other-")


@pytest.fixture(scope="module")
def icd10_site(second_site):
    return second_site.assign(code=second_site["code"].map(AS_ICD10).fillna("Z00.00"))


def ids_of(run, *splits):
    table = pd.read_parquet(run.folder / "splits.parquet")
    return set(table["patient_id"][table["split"].isin(splits)])


@pytest.mark.parametrize("model", NEURAL_MODELS)
def test_a_network_starts_as_the_same_function(model, trained, second_site):
    earlier = api.load(trained(model)).module
    with_new_codes = pd.concat([second_site, second_site[:40].assign(code="V5861")])
    data = api.datamodule(f"init={trained(model).folder}", "data.end=2100-01-01", data=with_new_codes)
    started, known = api.build_model(model, data).eval(), len(earlier.vocabulary)
    assert data.vocabulary.tokens[:known] == earlier.vocabulary.tokens
    assert "icd9:V58" in data.vocabulary.tokens[known:]
    old_codes_only = data.train.take(np.arange(100, 200))
    assert logits_of(started, old_codes_only) == pytest.approx(logits_of(earlier, old_codes_only), abs=1e-4)


@pytest.mark.parametrize("model", ["mlrl_plus", "retain"])
def test_icd10_codes_start_from_their_equivalents_even_if_training_lacks_them(model, trained, icd10_site):
    data = api.datamodule(f"init={trained(model).folder}", "data.end=2100-01-01", data=icd10_site)
    vectors, entry = api.build_model(model, data).code_vectors(), data.vocabulary.entry
    new, old = ("J690", "5070") if model == "mlrl_plus" else ("I50", "428")
    torch.testing.assert_close(vectors[entry(f"icd10:{new}")], vectors[entry(f"icd9:{old}")])
    assert "icd10:J60" in data.vocabulary.tokens  # which is ICD-9's 500
    torch.testing.assert_close(vectors[entry("icd10:J60")], vectors[entry("icd9:500")])


@pytest.mark.parametrize("model", sorted({"mlrl", "mlrl_plus", "med2vec"} | set(MODELS) - set(NEURAL_MODELS)))
def test_a_model_moves_to_icd10_and_is_saved_whole(model, trained, icd10_site, tmp_path):
    shutil.copytree(trained(model).folder, tmp_path / "first")
    run = api.train(f"init={tmp_path / 'first'}", *BRIEF, data=icd10_site, out=tmp_path / "second")
    assert run.result["model"] == model
    assert min(run.result["test"]["auroc"], run.result["before"]["test"]["auroc"]) > 0.8
    assert set(run.curves.get("stage", [])) <= {"outcome"}
    shutil.rmtree(tmp_path / "first")
    again = run.predictions.query("split == 'test'").merge(
        api.load(run).predict(icd10_site, at="every_visit"), on="visit_id"
    )
    assert again["probability_x"].to_numpy() == pytest.approx(again["probability_y"].to_numpy(), abs=1e-5)


@pytest.mark.parametrize("model", ["lr", "mlrl", "ensemble"])
def test_recalibrating_changes_the_risks_and_nothing_else(model, trained, tmp_path):
    site = planted_table(1500, seed=2, prefix="sicker-")
    last = site.groupby("patient_id")["discharged"].transform("max")
    site["death_date"] = site["death_date"].where(site["patient_id"].str[-1] > "3", last + pd.Timedelta(days=9))
    first = trained(model)
    run = api.train(f"init={first.folder}", "update=recalibrate", *BRIEF, data=site, out=tmp_path / "run")
    weights = [(one.folder / "model/weights.safetensors").read_bytes() for one in (first, run)]
    assert weights[0] == weights[1]
    before, after = run.result["before"], run.result
    assert before["test_calibration"]["observed_over_expected"] > 1.4
    assert after["test_calibration"]["observed_over_expected"] == pytest.approx(1, abs=0.2)
    assert after["test"]["auroc"] == pytest.approx(before["test"]["auroc"])
    as_it_was = api.load(first).evaluate(
        site, out=tmp_path / "old", splits=run.folder / "splits.parquet", end="2100-01-01"
    )
    assert before["test"] == pytest.approx(as_it_was.result["test"])
    shown = pd.read_csv(run.folder / "report/update.csv").set_index("Model")
    assert shown.index.tolist() == [f"{model} before the update", model, "Difference"]
    assert (
        shown.loc["Difference", "Brier"]
        .lstrip("'")
        .startswith(f"{after['test']['brier'] - before['test']['brier']:+.4f} (")
    )


@pytest.mark.parametrize("update", ["finetune", "recalibrate"])
def test_icd10_that_only_follows_the_first_sites_samples_is_read_as_its_equivalent(update, icd10_site, tmp_path):
    table = planted_table()
    later = table[table["death_date"].isna()].drop_duplicates("patient_id")
    day = pd.Timestamp("2030-01-01")
    later = later.assign(visit_id=later["visit_id"] + "x", admitted=day, discharged=day, code="I50.9")
    first = api.train("model=lr", *BRIEF, "data.end=2030-01-02", data=pd.concat([table, later]), out=tmp_path / "first")
    assert "icd10:I509" in api.load(first).module.vocabulary.tokens
    site = icd10_site[icd10_site["code"] != "Z00.00"]
    run = api.train(f"init={first.folder}", f"update={update}", *BRIEF, data=site, out=tmp_path / "second")
    assert run.result["before"]["test"]["auroc"] > 0.85
    assert api.load(first).evaluate(site, out=tmp_path / "as-it-is", end="2100-01-01").result["test"]["auroc"] > 0.85


def test_a_recalibrated_model_goes_on_reading_icd10_as_icd9(trained, icd10_site, tmp_path):
    site = icd10_site[icd10_site["code"] != "Z00.00"]
    run = api.train(f"init={trained('lr').folder}", "update=recalibrate", *BRIEF, data=site, out=tmp_path)
    assert run.result["test"]["auroc"] > 0.8
    again = run.predictions.merge(api.load(run).predict(site, at="every_visit"), on="visit_id")
    assert again["probability_x"].to_numpy() == pytest.approx(again["probability_y"].to_numpy())


def test_nobody_whom_any_earlier_model_learned_from_is_tested(trained, tmp_path):
    first, table, question = trained("lr"), planted_table(), ["task=readmission", "task.days=160"]
    learned = ids_of(first, "train", "val")
    alone = api.cohort(*question, "data.end=2100-01-01", data=table).samples.query("split == 'test'")
    assert alone["patient_id"].isin(learned).mean() > 0.5
    second = api.train(f"init={first.folder}", *question, *BRIEF, data=table, out=tmp_path / "second")
    assert ids_of(second, "test") == ids_of(first, "test")
    assert not ids_of(second, "val") & ids_of(first, "train")

    # The third is trained elsewhere, and the first one's patients stay known to it.
    elsewhere = planted_table(300, seed=3, prefix="elsewhere-")
    third = api.train(f"init={second.folder}", *BRIEF, data=elsewhere, out=tmp_path / "third")
    assert third.result["question"] == second.result["question"]
    back = api.load(third).evaluate(table, out=tmp_path / "back", end="2100-01-01")
    assert set(back.predictions["patient_id"]) == ids_of(first, "test")

    ids = table["patient_id"].unique()
    pd.DataFrame({"patient_id": ids, "split": np.resize(["train", "val", "test"], len(ids))}).to_csv(tmp_path / "s.csv")
    fourth = api.train(
        f"init={third.folder}", f"data.splits={tmp_path / 's.csv'}", *BRIEF, data=table, out=tmp_path / "4"
    )
    assert not ids_of(fourth, "test") & learned
    assert not ids_of(fourth, "val") & ids_of(first, "train")


@given(st.floats(0, 0.8), st.floats(0, 0.1))
def test_folds_are_dealt_around_those_whom_a_model_has_seen(trained_share, validated_share):
    rng = np.random.default_rng(0)
    draw, turn = rng.random(5000), rng.integers(0, 10, 5000)
    exposure = np.select([draw < trained_share, draw < trained_share + validated_share], [TRAINED, VALIDATED], UNSEEN)
    split = _by_fold(turn, 3, exposure, np.ones(5000, bool))
    assert (exposure[split == TEST] == UNSEEN).all()
    assert (exposure[split == VAL] != TRAINED).all()
    assert [np.mean(split == TEST), np.mean(split == VAL)] == pytest.approx([0.1, 0.1], abs=0.06)
    other = _by_fold(turn, 4, exposure, np.ones(5000, bool))
    assert (other == split).all() or not ((other == TEST) & (split == TEST)).any()


def test_ids_that_only_look_the_same_can_be_stated_to_be_new(trained, tmp_path):
    first = trained("lr")
    site = planted_table(seed=5)
    site = site[site["patient_id"].isin(ids_of(first, "train"))]
    with pytest.raises(api.MlrlError, match="patients_are_new=true"):
        api.train(f"init={first.folder}", *BRIEF, data=site, out=tmp_path)
    with pytest.raises(api.MlrlError, match="does not say which patients"):
        api.train(f"init={first.folder / 'model'}", *BRIEF, data=site, out=tmp_path)
    run = api.train(f"init={first.folder / 'model'}", "patients_are_new=true", *BRIEF, data=site, out=tmp_path)
    assert str(first.folder) not in (run.folder / "result.json").read_text()


def test_two_sites_that_number_their_patients_alike_stay_apart(trained, tmp_path):
    first, site = trained("lr"), planted_table(seed=5).assign(birth_date="1950-01-01")
    second = api.train(f"init={first.folder}", "patients_are_new=true", *BRIEF, data=site, out=tmp_path / "second")
    model = api.load(second)
    there = model.evaluate(site, out=tmp_path / "there", end="2100-01-01")
    assert set(there.predictions["patient_id"]) == ids_of(second, "test")
    table = planted_table()
    with pytest.raises(api.MlrlError, match="No sample is left"):
        model.evaluate(table[table["patient_id"].isin(ids_of(first, "train"))], out=tmp_path / "back", end="2100-01-01")


def test_the_rule_for_the_threshold_is_kept(second_site, tmp_path):
    first = api.train("model=lr", "threshold=sensitivity:0.99", *BRIEF, data=planted_table(), out=tmp_path / "first")
    run = api.train(f"init={first.folder}", "update=recalibrate", *BRIEF, data=second_site, out=tmp_path / "second")
    assert run.result["settings"]["threshold"] == "sensitivity:0.99"


@pytest.mark.parametrize("model", ["mlrl_plus", "retain"])
def test_pretraining_carries_over_to_horizons_and_resumes(model, tmp_path, monkeypatch):
    table = planted_table()
    first = api.train("task=next_diagnoses", *BRIEF, *quick(model, 1), data=table, out=tmp_path / "first")
    overrides = [f"init={first.folder}", "task=mortality", "task.horizons=[40,200]", *BRIEF]
    whole = api.train(*overrides, data=table, out=tmp_path / "whole")
    assert "before" not in whole.result
    interrupt(monkeypatch, overrides, tmp_path / "cut", 1, data=table)
    resumed = api.train(f"resume={tmp_path / 'cut'}", data=table)
    pd.testing.assert_frame_equal(resumed.predictions, whole.predictions)
    recalibrated = api.train(f"init={whole.folder}", "update=recalibrate", *BRIEF, data=table, out=tmp_path / "again")
    assert recalibrated.result["before"]["test"]["horizons"] == whole.result["test"]["horizons"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=retain", "cannot become model=retain"),
        ("model.width=32", "do not fit the layer"),
        ("data.code_level=full", "cannot change"),
        ("update=recalibrate model.hops=3", "cannot change"),
        ("update=recalibrate calibrate=false", "nothing to do"),
        ("update=recalibrate task.horizons=[30,90]", "keeps the kind of question"),
        ("update=refit", "finetune"),
        ("init=null update=recalibrate", "only with init"),
        ("init=nowhere", "holds no saved model"),
    ],
)
def test_what_cannot_be_taken_over_is_refused(overrides, message, trained, second_site, tmp_path):
    with pytest.raises(api.MlrlError, match=message):
        api.train(f"init={trained().folder}", *overrides.split(), *BRIEF, data=second_site, out=tmp_path)


def test_a_test_in_another_unit_is_refused_and_a_missing_one_is_noted(tmp_path):
    def site(seed, unit):
        rows = planted_table(300, seed, prefix=f"site{seed}-")
        visits = rows.drop(columns=["code", "sex", "birth_date", "death_date"]).drop_duplicates()
        results = visits[["visit_id"]].assign(code="urea", value=np.linspace(2, 9, len(visits)), unit=unit)
        patients = rows[["patient_id", "death_date"]].drop_duplicates()
        frames = {"patients": patients, "visits": visits, "diagnoses": rows[["visit_id", "code"]]}
        frames |= {"measurements": results} if unit else {}
        events = [{"file": name, "feature": name} for name in list(frames)[2:]]
        return frames | {"layout": {"patients": {"file": "patients"}, "visits": {"file": "visits"}, "events": events}}

    first = api.train("model=lr", *BRIEF, data=site(0, "mmol/L"), out=tmp_path / "first")
    for update in ("finetune", "recalibrate"):
        with pytest.raises(api.MlrlError, match="has a unit that the model of init never saw"):
            api.cohort(f"init={first.folder}", f"update={update}", *BRIEF, data=site(1, "mg/dL"))
    assert "urea, which this data lacks" in str(api.cohort(f"init={first.folder}", *BRIEF, data=site(1, None)))


def test_a_score_is_recalibrated_on_icd10_and_another_outcome_is_named(trained, icd10_site, tmp_path):
    overrides = [f"init={trained('charlson').folder}", "update=recalibrate", *BRIEF]
    assert api.train(*overrides, data=icd10_site, out=tmp_path / "same").result["test"]["auroc"] > 0.8
    other = api.train(*overrides, "task.days=28", data=icd10_site, out=tmp_path / "other")
    assert "before" not in other.result
    assert "has learned another outcome, death within 90 days" in (other.folder / "report.html").read_text()


def test_the_patients_must_be_named(trained, mlrl, tmp_path):
    assert "Say which patients" in mlrl("train", f"init={trained().folder}", f"hydra.run.dir={tmp_path}", fails=True)
