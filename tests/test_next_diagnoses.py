"""task=next_diagnoses: its targets, its recalls and its baselines, beside plain loops over the table."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import NEURAL_MODELS, quick

from mlrl import api

QUESTION = ["task=next_diagnoses", "task.at=discharge", "data.end=2100-01-01"]
CODES = np.arange(500, 560)


def chained_table(patients=500, seed=0):
    """Each patient has a chronic code. Each visit also has the successor of a code of the visit before."""
    rng, rows = np.random.default_rng(seed), []
    for patient in range(patients):
        chronic, passing = rng.choice(CODES, 2)
        for visit in range(rng.integers(1, 6)):
            day, passing = pd.Timestamp("2020-01-01") + pd.Timedelta(days=40 * visit), 500 + (passing + 7) % 60
            codes = {f"{chronic}1", f"{passing}0", f"{passing}2", f"{rng.integers(100, 400)}"}
            stay = {
                "patient_id": f"{seed}-{patient}",
                "visit_id": f"{patient}-{visit}",
                "admitted": day,
                "discharged": day,
            }
            rows += [stay | {"code": code} for code in (sorted(codes) if rng.random() < 0.9 else [None])]
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def table():
    return chained_table()


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    settings = [*quick("mlrl_plus", 8), "model.width=32", "model.l2=0"]
    return api.train(*QUESTION, *settings, data=table, out=tmp_path_factory.mktemp("next"))


def test_the_targets_and_every_recall_follow_from_the_table(run, table):
    visits = table.groupby("visit_id", sort=False)["code"].agg(
        lambda codes: {f"icd9:{one[:3]}" for one in codes.dropna()}
    )
    common = api.load(run).module.vocabulary.target.categories
    expected = []
    for row in run.predictions.itertuples():
        patient, number = row.visit_id.split("-")
        own = [visits[f"{patient}-{n}"] for n in range(6) if f"{patient}-{n}" in visits]
        past, following = own[: int(number) + 1], next(filter(None, own[int(number) + 1 :]))
        assert set(row.diagnoses.split(";")) == following
        faded, had = Counter(), set().union(*past)
        for back, codes in enumerate(reversed(past)):
            faded.update(dict.fromkeys(codes, 0.8**back))
        unseen, new = [code for code in common if code not in had], following - had
        own_past = [*(code for code, _ in faded.most_common()), *unseen]
        expected.append(
            {
                "recall_at_10": len(following & set(row.predicted.split(";")[:10])) / len(following),
                "commonest_recall_at_20": len(following & set(common[:20])) / len(following),
                "own_past_recall_at_20": len(following & set(own_past[:20])) / len(following),
                "commonest_new_recall_at_10": len(new & set(unseen[:10])) / len(new) if new else np.nan,
            }
        )
    expected = pd.DataFrame(expected)
    pd.testing.assert_frame_equal(run.predictions[expected.columns], expected)
    means, test = expected[run.predictions["split"] == "test"].mean(), run.result["test"]
    assert test["recall_at_10"] == pytest.approx(means["recall_at_10"])
    assert test["baselines"]["commonest"]["new_recall_at_10"] == pytest.approx(means["commonest_new_recall_at_10"])


def test_a_model_beats_both_baselines_where_there_is_something_to_learn(run):
    test, intervals = run.result["test"], run.result["test_ci"]
    for name in ("recall_at_10", "new_recall_at_10"):
        assert intervals[name][0] > max(baseline[name] for baseline in test["baselines"].values())
    page = (run.folder / "report.html").read_text()
    assert "That is better than the patient&#39;s own past" in page
    assert "with the outcome" not in page
    assert api.compare(run).loc["mlrl_plus", "recall_at_30"] == test["recall_at_30"]


def test_only_the_categories_of_eleven_training_patients_are_predicted(run, table):
    training = pd.read_parquet(run.folder / "splits.parquet").query("split == 'train'")["patient_id"]
    later = table[table["patient_id"].isin(training) & ~table["visit_id"].str.endswith("-0")]
    patients = later.groupby("icd9:" + later["code"].str[:3])["patient_id"].nunique()
    assert set(api.load(run).module.vocabulary.target.categories) == set(patients.index[patients >= 11])


def test_a_saved_model_lists_the_same_diagnoses(run, table, tmp_path):
    model = api.load(run)
    listed = model.predict(table, at="every_visit").dropna(subset="code")
    assert listed.groupby("visit_id")["probability"].is_monotonic_decreasing.all()
    first = listed.query("rank == 1").set_index("visit_id")["code"]
    again = run.predictions.join(first, on="visit_id", how="inner")
    assert len(again) == len(run.predictions)
    assert (again["predicted"].str.partition(";")[0] == again["code"]).all()
    assert len(model.embed(table)["patients"]) == table["patient_id"].nunique()
    outside = model.evaluate(chained_table(100, seed=1), out=tmp_path, end="2100-01-01")
    assert outside.result["test"]["recall_at_10"] == pytest.approx(run.result["test"]["recall_at_10"], abs=0.1)
    with pytest.raises(api.MlrlError, match="no one risk to explain"):
        model.explain(table)


def test_an_update_keeps_the_head_and_the_baselines_of_its_own_patients(run, tmp_path):
    site = chained_table(150, seed=2)
    updated = api.train(
        f"init={run.folder}", "data.end=2100-01-01", "trainer.max_epochs=1", "logger=csv", data=site, out=tmp_path
    )
    assert updated.result["test"]["recall_at_10"] == pytest.approx(
        updated.result["before"]["test"]["recall_at_10"], abs=0.05
    )
    assert updated.result["test"]["baselines"] == updated.result["before"]["test"]["baselines"]


def test_a_diagnosis_outside_any_visit_is_past_and_a_visit_on_the_same_day_is_not_next(tmp_path):
    rng, ids = np.random.default_rng(0), np.arange(600)
    code = rng.choice(CODES[:15], 600).astype(str)
    days = {"stay": "2020-01-01", "same-day": "2020-01-01", "next": "2020-03-01"}
    visits = pd.concat(
        pd.DataFrame(
            {"patient_id": ids, "visit_id": ids + 1000 * n, "admitted": day, "discharged": day, "inpatient": n == 0}
        )
        for n, day in enumerate(days.values())
    )
    billed = visits[["patient_id", "visit_id"]].astype(str).assign(code=[*["401"] * 1200, *code])
    listed = pd.DataFrame({"patient_id": ids.astype(str), "time": "2019-12-01", "code": code})
    layout = {"visits": {"file": "visits"}, "events": [{"file": "diagnoses", "feature": "diagnoses"}]}
    frames = {"visits": visits, "diagnoses": pd.concat([billed, listed]), "layout": layout}
    rows = api.train(*QUESTION, *quick("mlp", 1), data=frames, out=tmp_path).predictions
    assert (rows["diagnoses"] == "icd9:" + code[rows["patient_id"].astype(int)]).all()
    assert (rows["own_past_recall_at_10"] == 1).all()
    assert rows["new_recall_at_10"].isna().all()


@pytest.mark.parametrize("model", sorted(set(NEURAL_MODELS) - {"mlrl_plus"}))
def test_every_neural_model_can_do_it(model, table, tmp_path):
    figures = api.train(*QUESTION, *quick(model, 1), "test=false", data=table, out=tmp_path).result["val"]
    assert figures["recall_at_10"] > figures["baselines"]["commonest"]["recall_at_10"] + 0.1


@pytest.mark.parametrize("model", ["lr", "lightgbm", "ensemble", "charlson"])
def test_any_other_says_so(model, table, tmp_path):
    with pytest.raises(api.MlrlError, match=f"model={model} cannot predict the next diagnoses"):
        api.train(*QUESTION, f"model={model}", data=table, out=tmp_path)
