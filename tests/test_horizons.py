"""Time to event: who is followed for how long, risks beside a known truth, and figures beside plain formulas."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import MODELS, cohort_of, quick, table_overrides
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning import Trainer
from scipy.optimize import approx_fprime
from sklearn.metrics import roc_auc_score

from mlrl import api
from mlrl.cohort.target_spec import TargetSpec
from mlrl.cohort.time_to_event import CENSORED, DEATH, OUTCOME, status_at
from mlrl.cohort.vocabulary import Vocabulary
from mlrl.evaluation.censoring import concordance, weighted_status
from mlrl.evaluation.link import Link
from mlrl.models.targets import HorizonTarget

START, HORIZONS = pd.Timestamp("2010-01-01"), [100, 400, 1000]
QUESTION = ["task=admission", "task.index=first", "task.horizons=[1000,100,400]", "data.end=2020-01-01", "logger=csv"]
LAYOUT = {
    "patients": {"file": "patients"},
    "visits": {"file": "visits"},
    "events": [{"file": "diagnoses", "feature": "diagnoses"}],
}
# By code: the scales of the times to an admission and to death, and the most days of follow-up. The sick leave sooner.
KINDS = {"401": (6000, 8000, 1800), "428": (900, 4000, 1300), "162": (1500, 700, 1500), "250": (2500, 2500, 1200)}
ADMISSION_SHAPE, DEATH_SHAPE = 0.7, 1.3


def frames_of(code, admitted, died, until):
    """One outpatient visit each, and the days from it to the rest; infinite for never."""
    count = len(code)

    def day(days):
        return START + pd.to_timedelta(np.where(np.isfinite(days), days, np.nan), "D")

    seen, ids = np.isfinite(admitted), np.arange(count)
    first = pd.DataFrame({"patient_id": ids, "visit_id": ids, "admitted": START, "discharged": START, "inpatient": 0})
    stays = first.assign(visit_id=ids + count, admitted=day(admitted), discharged=day(admitted), inpatient=1)[seen]
    return {
        "patients": pd.DataFrame({"patient_id": ids, "death_date": day(died), "observed_until": day(until)}),
        "visits": pd.concat([first, stays]),
        "diagnoses": pd.DataFrame({"visit_id": ids, "code": code}),
        "layout": LAYOUT,
    }


def simulated(count, seed=0):
    rng = np.random.default_rng(seed)
    code = rng.choice(list(KINDS), count)
    to_admission, to_death, longest = np.array([KINDS[one] for one in code]).T
    admitted = np.ceil(to_admission * rng.weibull(ADMISSION_SHAPE, count))
    died = np.ceil(to_death * rng.weibull(DEATH_SHAPE, count))
    until = np.minimum(np.ceil(longest * rng.random(count)), died)
    return frames_of(code, np.where(admitted <= until, admitted, np.inf), np.where(died <= until, died, np.inf), until)


def true_risks(code):
    to_admission, to_death, _ = KINDS[code]
    days = np.arange(HORIZONS[-1] + 1)
    density = -np.diff(np.exp(-((days / to_admission) ** ADMISSION_SHAPE)))
    return np.cumsum(density * np.exp(-((days[:-1] / to_death) ** DEATH_SHAPE)))[np.array(HORIZONS) - 1]


@pytest.fixture(scope="module")
def world():
    return simulated(30_000)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return api.train(*QUESTION, "model=lr", data=simulated(4000), out=tmp_path_factory.mktemp("horizons"))


@pytest.mark.parametrize("model", ["lr", "lightgbm", "retain"])
def test_risks_match_the_truth_under_heavy_censoring_and_a_competing_death(model, world, tmp_path):
    sized = [*quick("retain", 3), "optimizer.batch_size=500", "model.code_dropout=0", "model.dropout=0"]
    settings = {"retain": sized, "lightgbm": ["model.learning_rate=0.2"]}.get(model, [])
    trained = api.train(*QUESTION, f"model={model}", *settings, "test=false", data=world, out=tmp_path)
    table = trained.predictions.assign(
        code=lambda rows: world["diagnoses"]["code"][rows["patient_id"].astype(int)].array
    )
    assert table.query("horizon == 1000")["label"].isna().mean() > 0.4
    risks = table.groupby(["code", "horizon"])["probability"].mean().unstack()
    assert risks.to_numpy() == pytest.approx(np.array([true_risks(code) for code in risks.index]), abs=0.035)


@pytest.mark.parametrize("model", sorted(set(MODELS) - {"lr", "lightgbm", "retain"}))
def test_every_model_gives_rising_risks_and_saves_them(model, tmp_path):
    frames = simulated(900)
    trained = api.train(*QUESTION, *quick(model, 2), data=frames, out=tmp_path)
    tested = trained.predictions.query("split == 'test'")
    assert (np.diff(tested["probability"].to_numpy().reshape(-1, 3)) > 0).all()
    again = tested.merge(api.load(tmp_path).predict(frames, at="every_visit"), on=["visit_id", "horizon"])
    assert again["probability_y"].to_numpy() == pytest.approx(tested["probability"].to_numpy(), abs=1e-5)


def test_each_sample_counts_for_as_long_as_it_was_seen():
    never = np.inf
    cases = [  # admitted, died, observed until; days followed and how that ended
        ((100, never, 2000), (100, "outcome")),
        ((1001, never, 2000), (1000, "none")),
        ((never, never, 250), (250, "none")),
        ((250, never, 250), (250, "outcome")),
        ((251, never, 250), (250, "none")),
        ((never, 30, 30), (30, "death")),
        ((30, 30, 30), (30, "outcome")),
        ((never, 300, 200), (200, "none")),
        ((never, never, 0), None),
    ]
    frames = frames_of(["401"] * len(cases), *np.array([case for case, _ in cases]).T)

    def followed(*overrides):
        samples = api.cohort(*QUESTION, *overrides, data=frames).samples
        return list(zip(samples["followed_days"], samples["ending"], strict=True))

    assert followed() == [expected for _, expected in cases if expected]
    assert followed("task.death=positive")[5] == (30, "outcome")
    assert followed("data.end=2010-04-10")[:2] == [(99, "none")] * 2
    assert followed("data.end=2010-04-11")[:2] == [(100, "outcome"), (100, "none")]


@pytest.mark.parametrize("task", ["mortality", "readmission"])
def test_with_nobody_censored_each_horizon_has_the_labels_of_its_own_question(task, planted_file):
    source = [*table_overrides(planted_file), f"task={task}"]
    samples = cohort_of(*source, "task.horizons=[26,27,150]").samples
    for days in (26, 27, 150):
        positive, negative = status_at(days, samples.days, samples.ending)
        label = cohort_of(*source, f"task.days={days}").samples.label
        assert (positive == label).all()
        assert (negative == ~label).all()


def test_a_temporal_split_censors_training_at_its_date(planted_file):
    cohort = cohort_of(*table_overrides(planted_file), "task.horizons=[100,900]", "data.test_after=2021-09-01")
    samples = cohort.samples.take(np.concatenate([cohort.rows(0), cohort.rows(1)]))
    last_day = samples.time.astype("M8[D]") + samples.days.astype("m8[D]")
    assert last_day.max() == np.datetime64("2021-08-31")
    assert samples.label.any()


def uncensored_chance(day, days, ending):
    chance = 1.0
    for earlier in range(day):
        left = np.sum((days == earlier) & (ending == CENSORED))
        chance *= 1 - left / max(np.sum(days > earlier) + left, 1)
    return chance


def aalen_johansen(horizon, days, ending):
    free, incidence = 1.0, 0.0
    for day in range(horizon + 1):
        at_risk = max(np.sum(days >= day), 1)
        incidence += free * np.sum((days == day) & (ending == OUTCOME)) / at_risk
        free *= 1 - np.sum((days == day) & (ending != CENSORED)) / at_risk
    return incidence


followed_samples = st.lists(st.tuples(st.integers(1, 9), st.integers(0, 2), st.integers(0, 4)), max_size=30).map(
    lambda drawn: np.array([(1, OUTCOME, 2), (2, OUTCOME, 1), (9, CENSORED, 2), (9, CENSORED, 0), *drawn]).T
)


@given(followed_samples, st.integers(1, 9))
def test_the_weighted_rate_is_aalen_and_johansens(drawn, horizon):
    days, ending, _ = drawn
    label, weight = weighted_status(horizon, days, ending)
    assert weight.mean() == pytest.approx(1)
    assert (label * weight).mean() == pytest.approx(aalen_johansen(horizon, days, ending))


@given(followed_samples)
def test_concordance_is_the_weighted_share_of_all_pairs(drawn):
    days, ending, risk = drawn
    weight = [1 / uncensored_chance(day, days, ending) for day in days]
    concordant = comparable = 0
    for case, other in itertools.product(np.flatnonzero(ending == OUTCOME), range(len(days))):
        if days[other] > days[case] or (days[other] == days[case] and ending[other] == CENSORED):
            pair = weight[case] ** 2
        else:
            pair = weight[case] * weight[other] * (ending[other] == DEATH)
        comparable += pair
        concordant += pair * (np.sign(risk[case] - risk[other]) + 1) / 2
    assert concordance(days, ending, risk, np.arange(len(days))).value == pytest.approx(concordant / comparable)


def test_the_interval_of_concordance_is_as_wide_as_repeated_studies_vary():
    rng, estimates = np.random.default_rng(0), []
    for _ in range(150):
        risk = rng.normal(size=400)
        times = np.ceil([rng.uniform(0, 200, 400), rng.exponential(100 * np.exp(-risk)), rng.exponential(300, 400)])
        days, ending = times.min(0).astype(int), times.argmin(0)
        estimates.append(concordance(np.minimum(days, 100), ending * (days <= 100), risk, np.arange(400)))
    value, low, high = np.array(estimates).T
    assert (high - low).mean() == pytest.approx(2 * 1.96 * value.std(), rel=0.15)


def test_the_loss_is_the_same_in_numpy_and_pytorch_and_has_these_derivatives():
    rng = np.random.default_rng(0)
    spec = TargetSpec(horizons=[5, 9], cuts=[2, 5, 9], baseline=rng.normal(-2, 1, (2, 3)).tolist())
    ending, logits = rng.integers(0, 3, 20), rng.normal(size=(20, 4))
    targets = np.column_stack([ending == OUTCOME, rng.integers(1, 10, 20), ending == DEATH]).astype(float)
    likelihood, target = Link.of(spec).likelihood(targets), HorizonTarget(Vocabulary([], {}, target=spec))
    mean = target.loss(torch.from_numpy(logits), torch.from_numpy(targets), torch.ones(1))
    assert likelihood.loss(logits) == pytest.approx(20 * float(mean))
    gradient, curvature = likelihood.derivatives(logits)
    assert gradient.ravel() == pytest.approx(
        approx_fprime(logits.ravel(), lambda flat: likelihood.loss(flat.reshape(20, 4))), abs=1e-4
    )
    moved = likelihood.derivatives(logits + np.array([0, 1e-6, 0, 0]))[0]
    assert curvature[:, 1] == pytest.approx((moved - gradient) / 1e-6, abs=1e-4)
    risks = Link.of(spec).risks(100 * logits)
    assert ((np.diff(risks) >= 0) & (risks <= 1)).all()


def test_the_results_follow_from_the_predictions(run):
    test = run.predictions.query("split == 'test'")
    assert list(run.result["test"]["horizons"]) == ["100", "400", "1000"]
    for horizon, rows in test.groupby("horizon"):
        known, figures = rows.dropna(subset="label"), run.result["test"]["horizons"][str(horizon)]
        label, risk, weight = known["label"].astype(int), known["probability"], known["weight"]
        ending = pd.Index(["none", "outcome", "death"]).get_indexer(rows["ending"])
        assert figures["auroc"] == pytest.approx(roc_auc_score(label, risk, sample_weight=weight))
        assert figures["brier"] == pytest.approx((weight * (label - risk) ** 2).sum() / len(rows))
        assert figures["prevalence"] == pytest.approx(aalen_johansen(horizon, rows["followed_days"], ending))
        low, high = run.result["test_ci"]["horizons"][str(horizon)]["auroc"]
        assert low < figures["auroc"] < high
    assert run.result["test"]["auroc"] == figures["auroc"]
    assert run.metrics.loc["horizons.1000.brier", "test"] == figures["brier"]


@pytest.mark.draws_figures
def test_the_report_has_each_horizon_and_the_observed_curves(run, mlrl):
    assert "Concordance" in mlrl("report", f"runs={run.folder}")
    table = pd.read_csv(run.folder / "report/horizons.csv")
    assert table["Model"].tolist() == ["At 100 days", "lr", "At 400 days", "lr", "At 1000 days", "lr"]
    assert table["AUROC"][3].startswith(f"{run.result['test']['horizons']['400']['auroc']:.3f} (")
    curves = pd.read_csv(run.folder / "report/observed_curves.csv").dropna(subset="observed")
    assert curves.groupby("group")["observed"].is_monotonic_increasing.all()
    assert curves["group"].nunique() > 1
    assert (run.folder / "report/observed_curves.pdf").stat().st_size
    assert "Heavy censoring" in (run.folder / "report.html").read_text()


def test_a_saved_model_predicts_explains_and_is_validated_at_its_horizons(run, tmp_path):
    model, frames = api.load(run), simulated(600, seed=1)
    risks = model.predict(frames, at="every_visit").dropna(subset="probability")
    thresholds = risks["horizon"].map(lambda days: run.result["test"]["horizons"][str(days)]["threshold"])
    assert (risks["flagged"] == (risks["probability"] >= thresholds)).all()
    latest = model.predict(frames).query("horizon == 1000").set_index("patient_id")["probability"].dropna()
    explained = model.reasons(frames).groupby("patient_id")["probability"].first()
    assert explained[latest.index.intersection(explained.index)].to_numpy() == pytest.approx(
        latest[latest.index.intersection(explained.index)].to_numpy()
    )
    outside = model.evaluate(frames, out=tmp_path, patients_are_new=True, end="2020-01-01")
    assert outside.result["test"]["concordance"] > 0.55


def test_a_horizon_with_few_events_gets_a_caution_and_no_interval(tmp_path):
    run = api.train(*QUESTION, "task.horizons=[10,400]", "model=lr", data=simulated(2000), out=tmp_path)
    assert run.result["test_ci"]["horizons"]["10"] is None
    assert "Too few events for intervals at 10 days" in (tmp_path / "report.html").read_text()


def test_recalibration_refuses_deaths_that_the_model_has_no_hazard_for(tmp_path):
    frames = simulated(900)
    immortal = frames | {"patients": frames["patients"].drop(columns="death_date")}
    first = api.train(*QUESTION, "model=lr", data=immortal, out=tmp_path / "first")
    with pytest.raises(api.MlrlError, match="cannot add the competing deaths"):
        api.train(f"init={first.folder}", "update=recalibrate", "patients_are_new=true", data=frames, out=tmp_path)


def test_a_stock_trainer_fits_and_reloads_it(tmp_path):
    data = api.datamodule(*QUESTION[:-1], data=simulated(600))
    model = api.build_model("retain", data, "model.width=8")
    trainer = Trainer(max_epochs=1, logger=False, default_root_dir=tmp_path, accelerator="cpu")
    trainer.fit(model, data)
    assert set(trainer.test(model, data)[0]) == {"test_auroc", "test_auprc", "test_f1", "test_loss"}
    again = type(model).load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert torch.cat(trainer.predict(again, data)).shape == (len(data.test), 3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("task.days=30", "takes the place of task.days"),
        ("task.death=exclude", "a death competes"),
        ("task.gap_days=100", "leaves nothing of the horizon 100"),
        ("task.horizons=[1.5]", "whole days"),
        ("task.horizons=[0,5]", "greater than 0"),
        ("model=charlson", "model=charlson cannot give risks for task.horizons"),
        ("task.horizons=[100,3000]", "0 with a negative one at 3000 days"),
    ],
)
def test_what_cannot_be_answered_is_refused(overrides, message, tmp_path):
    with pytest.raises(api.MlrlError, match=message):
        api.train(*QUESTION, "model=lr", *overrides.split(), data=simulated(600), out=tmp_path)
