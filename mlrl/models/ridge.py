"""Linear logits under a ridge penalty, fitted to convergence by Newton's method with conjugate gradients."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from threadpoolctl import threadpool_limits

from mlrl.arrays import Array
from mlrl.evaluation.link import Likelihood

TOLERANCE, MOST_STEPS = 1e-6, 100  # the first is of the gradient, for each sample
TINY = 1e-8  # the intercepts' penalty, which keeps that of a cause with no event finite
DAMPING = 0.01  # of the preconditioner. The full diagonal takes more steps, as many columns are nearly copies


class Ridge:
    """Its `coefficients` [features + 1, R] end with the intercepts. Each fit starts where the last one ended."""

    def __init__(self, features: sparse.csr_matrix, likelihood: Likelihood, offset: Array | float = 0.0) -> None:
        """`offset` [N, R] is added to the logits, so that the penalty pulls towards it."""
        self.design = sparse.hstack([features, sparse.csr_matrix(np.ones((features.shape[0], 1)))], format="csr")
        self.squares = sparse.csr_matrix(
            (self.design.data**2, self.design.indices, self.design.indptr), self.design.shape
        )
        self.likelihood = likelihood
        self.offset = offset
        self.coefficients = np.zeros((self.design.shape[1], likelihood.link.width))

    @threadpool_limits.wrap(1)  # the products are sparse, and idle BLAS threads only spin
    def fit(self, penalty: float) -> tuple[Array, Array]:
        """The weights [features, R] and the intercepts [R]. The loss gains half the penalty times the squares."""
        penalties = np.append(np.full(len(self.coefficients) - 1, penalty), TINY)[:, None]

        def loss(coefficients: Array, logits: Array) -> float:
            return self.likelihood.loss(logits) + float((penalties * coefficients**2).sum()) / 2

        logits = self.design @ self.coefficients + self.offset
        for _ in range(MOST_STEPS):
            by_sample, curvature = self.likelihood.derivatives(logits)
            gradient = self.design.T @ by_sample + penalties * self.coefficients
            if np.abs(gradient).max() <= TOLERANCE * len(logits):
                break
            step = self._newton_step(gradient, curvature, penalties)
            change, before = self.design @ step, loss(self.coefficients, logits)
            while np.abs(step).max() > TINY and loss(self.coefficients + step, logits + change) > before:
                step, change = step / 2, change / 2
            self.coefficients, logits = self.coefficients + step, logits + change
        return self.coefficients[:-1], self.coefficients[-1]

    def _newton_step(self, gradient: Array, curvature: Array, penalties: Array) -> Array:
        def times_hessian(flat: Array) -> Array:
            direction = flat.reshape(gradient.shape)
            bent = np.einsum("nrs,ns->nr", curvature, self.design @ direction)
            return (self.design.T @ bent + penalties * direction).ravel()

        hessian = LinearOperator((gradient.size, gradient.size), times_hessian, dtype=float)
        diagonal = DAMPING * (self.squares.T @ np.diagonal(curvature, axis1=1, axis2=2)) + penalties + 1
        scaling = sparse.diags(1 / diagonal.ravel())
        # Far from the optimum a rough step will do.
        roughness = min(0.1, np.sqrt(np.abs(gradient).max() / len(curvature)) * 10)
        return cg(hessian, -gradient.ravel(), rtol=roughness, maxiter=200, M=scaling)[0].reshape(gradient.shape)
