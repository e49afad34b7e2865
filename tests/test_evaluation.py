import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from interval_coverage import coverage
from scipy.special import expit
from sklearn import metrics as sk

from mlrl.errors import MlrlError
from mlrl.evaluation.calibration import Calibration, calibration_measures
from mlrl.evaluation.curves import curves
from mlrl.evaluation.intervals import Scores
from mlrl.evaluation.metrics import metrics
from mlrl.evaluation.threshold import choose_threshold


def scikit_learn(label, probability, threshold, weight=None):
    flagged, weighted = probability >= threshold, {"sample_weight": weight}
    return {
        "auroc": sk.roc_auc_score(label, probability, **weighted),
        "auprc": sk.average_precision_score(label, probability, **weighted),
        "accuracy": sk.accuracy_score(label, flagged, **weighted),
        "recall": sk.recall_score(label, flagged, **weighted),
        "precision": sk.precision_score(label, flagged, zero_division=0, **weighted),
        "specificity": sk.recall_score(~label, ~flagged, **weighted),
        "f1": sk.f1_score(label, flagged, **weighted),
        "brier": sk.brier_score_loss(label, probability, **weighted),
    }


def predictions(seed, size=200, decimals=6, scale=1.0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-1, 1.5, size)
    return np.append([True, False], rng.random(size - 2) < expit(logits[2:])), expit(scale * logits).round(decimals)


@given(st.integers(0, 999), st.integers(2, 200), st.sampled_from([1, 15]), st.sampled_from([0, 1, 8]), st.floats(0, 1))
def test_metrics_and_their_resamples_equal_scikit_learns(seed, size, decimals, scale, threshold):
    label, probability = predictions(seed, size, decimals, scale)
    assert metrics(label, probability, threshold) == pytest.approx(
        scikit_learn(label, probability, threshold), abs=1e-6
    )
    patient, weights = np.arange(size) // 3, np.random.default_rng(seed).integers(1, 4, ((size + 2) // 3, 1))
    resampled = Scores(patient, label, probability).all_metrics(weights.astype(np.float32), threshold)
    expected = scikit_learn(label, probability, threshold, weights[patient, 0])
    assert {name: value[0] for name, value in resampled.items()} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("label", "probability"), [([True, False], [np.nan, np.nan]), ([True, True], [0.1, 0.2])])
def test_nan_or_one_class_is_an_error(label, probability):
    with pytest.raises(MlrlError):
        metrics(np.array(label), np.array(probability), 0.5)


def test_intervals_cover_the_truth_and_are_not_needlessly_wide():
    for name, (share, width) in coverage(simulations=150, patients=200, resamples=100).items():
        assert share >= 0.89, name
        assert width < 1.35, name


def test_thresholds():
    label, probability = predictions(0)
    assert (probability >= choose_threshold("prevalence", label, probability)).sum() == label.sum()
    recall = (probability[label] >= choose_threshold("sensitivity:0.8", label, probability)).mean()
    assert 0.8 <= recall < 0.8 + 1 / label.sum()
    assert choose_threshold("0.3", label, probability) == 0.3


@pytest.mark.parametrize(("positives", "error"), [(8, 0), (2, 0.6)])
def test_calibration_error_of_equal_scores(positives, error):
    assert calibration_measures(np.arange(10) < positives, np.full(10, 0.8))["error"] == pytest.approx(error)


def test_recalibration_undoes_overconfidence_and_keeps_the_order():
    rng = np.random.default_rng(0)
    true = rng.normal(-2, 1, 40_000)
    label, logits = rng.random(len(true)) < expit(true), 2 * true + 1
    assert calibration_measures(label, expit(logits))["slope"] == pytest.approx(0.5, abs=0.02)
    measures = calibration_measures(label, Calibration.fit(label, logits)(logits))
    assert measures == pytest.approx({"slope": 1, "intercept": 0, "observed_over_expected": 1, "error": 0}, abs=0.01)
    for hard in (-logits, 50.0 * label):
        assert 0 < Calibration.fit(label, hard).slope < 1


def test_curves_agree_with_the_metrics():
    label, probability = predictions(0, 2000)
    drawn, exact = curves(label, probability, net_benefit=True), scikit_learn(label, probability, 0.2)
    assert np.trapezoid(*reversed(drawn["roc"].values())) == pytest.approx(exact["auroc"], abs=0.003)
    assert np.mean(drawn["precision_recall"]["precision"]) == pytest.approx(exact["auprc"], abs=0.01)
    flagged = probability >= 0.2
    assert drawn["net_benefit"]["net_benefit"][19] == pytest.approx(
        np.mean(flagged & label) - np.mean(flagged & ~label) / 4, abs=1e-4
    )
