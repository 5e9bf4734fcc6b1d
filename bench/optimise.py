"""Bayesian optimisation by expected improvement, beside the same loop on scikit-learn."""

import argparse
import time
import warnings

import numpy as np
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

import fastridge as fr
from bench import machine, results

STEPS, FIRST, CANDIDATES = 150, 10, 1000
METHOD = (
    f"The regret and the time of {STEPS} steps of expected improvement, each of which learns a "
    "Matérn kernel afresh, as medians over seeds."
)

# The constants of Dixon and Szegö's (1978) test functions.
HEIGHTS = np.array([1.0, 1.2, 3.0, 3.2])
RATES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def branin(U):
    """Less its minimum, on the unit square."""
    a, b = 15 * U[:, 0] - 5, 15 * U[:, 1]
    valley = b - 5.1 / (2 * np.pi) ** 2 * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * (np.cos(a) + 1)


def hartmann(U):
    """Less its minimum."""
    return 3.322368 - np.exp(-(RATES * (U[:, None] - CENTRES) ** 2).sum(axis=2)) @ HEIGHTS


def ours(X, y, is_noisy):
    kernel, noise = fr.Matern(np.ones(X.shape[1])), None if is_noisy else 0
    result = fr.posterior(X, y, kernel=kernel, learn_kernel=True, noise_std=noise)
    return lambda Z: (result.predict(Z), result.predict_std(Z, include_noise=False))


def sklearn(X, y, is_noisy):
    kernel = ConstantKernel() * Matern(np.ones(X.shape[1]), nu=2.5)
    model = GaussianProcessRegressor(kernel + WhiteKernel() if is_noisy else kernel)
    with warnings.catch_warnings(action="ignore"):
        model.set_params(normalize_y=True).fit(X, y)
    model.kernel_ = model.kernel_.k1 if is_noisy else model.kernel_  # the function alone

    def predict(Z):
        with warnings.catch_warnings(action="ignore"):
            return model.predict(Z, return_std=True)

    return predict


def regret(fit, function, D, noise, seed, steps=STEPS):
    """The function's value at the point that the last model holds to be the best."""
    rng = np.random.default_rng(seed)
    X = rng.random((FIRST, D))
    y = function(X) + noise * rng.normal(size=FIRST)
    for _ in range(steps):
        predict = fit(X, y, noise > 0)
        means = predict(X)[0]
        best = X[means.argmin()]
        near = best + 10 ** rng.uniform(-4, -1, (CANDIDATES, 1)) * rng.normal(size=(CANDIDATES, D))
        Z = np.r_[rng.random((CANDIDATES, D)), near.clip(0, 1)]
        mean, std = predict(Z)
        z = (means.min() - mean) / np.maximum(std, 1e-100)
        chosen = Z[None, np.argmax(std * (z * norm.cdf(z) + norm.pdf(z)))]
        X, y = np.r_[X, chosen], np.r_[y, function(chosen) + noise * rng.normal()]
    return float(function(best[None])[0])


PROBLEMS = {
    "Branin": (branin, 2, 0),
    "Branin, noise 0.5": (branin, 2, 0.5),
    "Hartmann-6": (hartmann, 6, 0),
    "Hartmann-6, noise 0.05": (hartmann, 6, 0.05),
}


def lines(found):
    """For the report: the median regret and time of each loop."""
    for name, loops in found.items():
        medians = (np.median(runs, axis=0) for runs in loops)
        yield name, *(f"{miss:.1e} in {results.duration(took)}" for miss, took in medians)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    machine.require_fair_blas()

    def run(fit, problem, seed):
        start = time.perf_counter()
        return regret(fit, *problem, seed), time.perf_counter() - start

    for name, problem in PROBLEMS.items():
        loops = [[run(fit, problem, seed) for seed in seeds] for fit in (ours, sklearn)]
        results.merge("optimise", name, loops)
        print(*next(lines({name: loops})), sep="; ", flush=True)


if __name__ == "__main__":
    main()
