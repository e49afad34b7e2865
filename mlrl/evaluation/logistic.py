"""Small logistic regressions, fitted exactly."""

import numpy as np
from scipy.special import expit, logit

from mlrl.arrays import Array


def log_odds(probability: Array) -> Array:
    return logit(probability.clip(1e-12, 1 - 1e-12))


def logistic_fit(
    target: Array, design: Array, offset: Array | float = 0.0, penalty: float = 1e-9, counts: Array | float = 1.0
) -> Array:
    """The weights of the columns of `design`, under a ridge `penalty`. `target` may lie between 0 and 1.

    `counts` says how many samples each row stands for. It is Newton's method, halving any step that does not lower the
    loss.
    """

    def loss(weights: Array) -> float:
        linear = design @ weights + offset
        return float((counts * (np.logaddexp(0, linear) - target * linear)).sum() + penalty * weights @ weights / 2)

    weights = np.zeros(design.shape[1])
    for _ in range(50):
        fitted, before = expit(design @ weights + offset), loss(weights)
        gradient = design.T @ (counts * (target - fitted)) - penalty * weights
        step = np.linalg.solve(curvature(design, fitted, penalty, counts), gradient)
        while np.abs(step).max() > 1e-9 and loss(weights + step) > before:
            step /= 2
        weights += step
        if np.abs(step).max() <= 1e-8:
            break
    return weights


def curvature(design: Array, fitted: Array, penalty: float = 1e-9, counts: Array | float = 1.0) -> Array:
    """The loss's second derivatives, [columns, columns], where the probabilities are `fitted`."""
    weighted = design.T * (counts * fitted * (1 - fitted))
    return weighted @ design + penalty * np.eye(design.shape[1])


def natural_spline(values: Array, knots: Array) -> Array:
    """[values, knots - 1] a restricted cubic spline, which is straight beyond the outer knots. Knots must rise."""
    if len(knots) < 3:
        return values[:, None]
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    bends = (slopes[:, :-1] - slopes[:, -1:]) / (knots[-1] - knots[0])
    return np.column_stack([values, bends])
