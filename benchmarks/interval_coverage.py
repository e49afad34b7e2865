"""How often the 95% intervals cover the truth, in simulations with several correlated samples for each patient."""

import argparse
from collections import defaultdict

import numpy as np
from scipy.special import expit

from mlrl.arrays import Array
from mlrl.evaluation.intervals import JointAuroc, Scores, metric_intervals

THRESHOLD, NOISE, RIVAL_NOISE, SEED_SPREAD, SEEDS = 0.25, 1.0, 1.3, 0.1, 3


def simulate(rng: np.random.Generator, patients: int, noises: list[float]) -> list[Scores]:
    """One model for each noise level. Both a patient's risk and a model's error carry over between their samples."""
    patient = np.repeat(np.arange(patients), rng.geometric(0.4, patients))

    def clustered() -> Array:
        return 0.8 * rng.normal(size=patients)[patient] + 0.6 * rng.normal(size=len(patient))

    risk = 1.3 * clustered() - 2.6
    label, shared_error = rng.random(len(patient)) < expit(risk), clustered()
    return [Scores(patient, label, expit(risk + noise * (0.8 * shared_error + 0.6 * clustered()))) for noise in noises]


def observed(scores: Scores) -> dict[str, float]:
    values = scores.all_metrics(np.ones((len(scores.patients), 1), np.float32), THRESHOLD)
    return {name: float(value[0]) for name, value in values.items()}


def coverage(simulations: int, patients: int, resamples: int) -> dict[str, tuple[float, float]]:
    """For each interval: the share that covers, and its mean width over the central 95% range of the estimates."""
    rng = np.random.default_rng(0)
    # Seeds differ in how noisy a model they give; the truth is the mean over seeds, by Gauss-Hermite quadrature.
    nodes, weights = np.polynomial.hermite_e.hermegauss(3)
    levels = [float(noise + SEED_SPREAD * node) for noise in (NOISE, RIVAL_NOISE) for node in nodes]
    population = list(map(observed, simulate(rng, 1000 * simulations // 2, levels)))
    aurocs = np.array([values["auroc"] for values in population]).reshape(2, 3)
    truth = population[1] | {
        "paired": aurocs[0, 1] - aurocs[1, 1],
        "paired, 3 seeds": (aurocs[0] - aurocs[1]) @ weights / weights.sum(),
    }
    found = defaultdict(list)
    for _ in range(simulations):
        seeded = np.repeat([NOISE, RIVAL_NOISE], SEEDS) + SEED_SPREAD * rng.normal(size=2 * SEEDS)
        runs = simulate(rng, patients, [NOISE, RIVAL_NOISE, *seeded])
        values, joint = observed(runs[0]), JointAuroc(runs, resamples)
        for name, bounds in metric_intervals(runs[0], THRESHOLD, resamples).items():
            found[name].append((values[name], *bounds))
        for name, own, rival in (("paired", [0], [1]), ("paired, 3 seeds", [2, 3, 4], [5, 6, 7])):
            estimate = joint.mean({"fold": own}, {"fold": rival})
            found[name].append((estimate.value, estimate.low, estimate.high))
    summary = {}
    for name, rows in found.items():
        value, low, high = np.array(rows).T
        summary[name] = (
            float(np.mean((low <= truth[name]) & (truth[name] <= high))),
            float(np.mean(high - low) / (3.92 * value.std())),
        )
    return summary


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=1000)
    parser.add_argument("--patients", type=int, default=300)
    arguments = parser.parse_args()
    for interval, (share, width) in coverage(arguments.simulations, arguments.patients, 1000).items():
        print(f"{interval:16} covers {share:.1%}, at {width:.2f} times the ideal width")
