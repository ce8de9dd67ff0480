"""The bootstrap as a user would write it."""

from scipy import linalg


def least_squares(Z, y):
    return linalg.solve(Z.T @ Z, Z.T @ y, assume_a="pos")


def refits(fit, Z, y, count, random):
    return [fit(Z[rows], y[rows]) for rows in random.integers(len(Z), size=(count, len(Z)))]
