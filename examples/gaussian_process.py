"""Fit a Gaussian process's hyperparameters by maximising its marginal likelihood with SciPy."""

import numpy as np
from scipy.optimize import minimize

import devicerules as dr
import devicerules.numpy as xp

NAMES = ("amplitude", "length scale", "noise")


def covariance(log_parameters, x):
    amplitude, length, noise = xp.exp(log_parameters)
    distances = (x[:, None] - x) / length
    return amplitude**2 * xp.exp(-(distances**2) / 2) + (noise**2 + 1e-8) * xp.eye(len(x))


def negative_log_likelihood(log_parameters, x, y):
    factor = xp.linalg.cholesky(covariance(log_parameters, x))
    whitened = xp.linalg.solve_triangular(factor, y, lower=True)
    return whitened @ whitened / 2 + xp.sum(xp.log(xp.diag(factor))) + len(y) * np.log(2 * np.pi) / 2


def draw(parameters, count=200, seed=0):
    """Noisy samples of one function from the process."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 30, count)
    return x, np.linalg.cholesky(covariance(np.log(parameters), x)) @ rng.standard_normal(count)


def fit(x, y):
    return minimize(
        dr.value_and_grad(negative_log_likelihood), np.zeros(3), args=(x, y), jac=True, bounds=[(-5, 5)] * 3
    )


def main():
    truth = (1.5, 0.7, 0.2)
    x, y = draw(truth)
    result = fit(x, y)
    # The curvature at the optimum gives each logarithm's standard error.
    errors = np.sqrt(np.diag(np.linalg.inv(dr.hessian(negative_log_likelihood)(result.x, x, y))))
    print(f"negative log likelihood {result.fun:.3f} after {result.nfev} evaluations")
    for name, true, found, error in zip(NAMES, truth, np.exp(result.x), errors):
        print(f"{name:>12}: {found:.3f} +- {found * error:.3f} (true {true})")


if __name__ == "__main__":
    main()
