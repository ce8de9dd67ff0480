"""The goals on one GPU. Fits start from rows on the host, so our times include the copy.

The small size only shows that the cases run.
"""

import sys
from dataclasses import replace

import convex_problems
import torch
from races import case
from simulated import features

from cases.networks import steps

if not torch.cuda.is_available():
    sys.exit(f"The gpu suite needs an NVIDIA GPU, and torch {torch.__version__} sees none.")


@case((256, 4, 5), (10_240, 20, 25), one_network=[1, 5], stacked_networks=[100, 100])
def networks(count, goal, random, n, d, epochs):
    return replace(steps(random, n, d, epochs, count, "cuda"), goal=goal)


@case(
    (400, 12), (1_000_000, 200), ols=[convex_problems.ols, ["LinearRegression"], 10],
    ols_against_ridge=[convex_problems.ols, ["Ridge"], 1],
    logistic=[convex_problems.logistic, ["lbfgs", "newton-cg", "newton-cholesky"], 10],
)  # fmt: skip
def linear(build, peers, goal, random, n, d):
    problem = build(features("correlated", n, d, random), random, "cuda")
    # Further runs of scikit-learn would take minutes. Ours runs twice, and the first starts CUDA.
    return problem.race(peers, goal=goal, warm_up=False, one_thread=False)
