"""Summaries, intervals, selection and derivatives of a fit. Both sides start from the rows."""

from functools import partial

import numpy as np
import statsmodels.api as sm
import torch
from peers.loops import least_squares, refits
from races import Race, by, case, difference
from scipy import optimize
from simulated import linear_rows
from sklearn import inspection, linear_model

import predlearn as pr
from predlearn.data.splits import RowStructure

SMALL = (400, 12)


@case(
    SMALL, (50_000, 40), summary_ols=["squared", "classical"], summary_hc3=["squared", "HC3"],
    summary_logistic=["logistic", "classical"],
)  # fmt: skip
def summary(loss, cov, random, n, d):
    X, y = linear_rows(random, n, d, labels=loss == "logistic")

    def peer():
        if loss == "logistic":
            return sm.Logit(y > 0, sm.add_constant(X)).fit(disp=0, tol=1e-4).bse
        return sm.OLS(y, sm.add_constant(X)).fit(cov_type=cov.replace("classical", "nonrobust")).bse

    def own():
        return pr.ERM(loss=loss).fit(X, y).summary(cov).table["se"]

    return Race(own, {"statsmodels": peer}, difference, 1e-4)


@case(SMALL, (5_000, 30))
def bootstrap(random, n, d):
    X, y = linear_rows(random, n, d)

    def loop():
        return np.std(refits(least_squares, sm.add_constant(X), y, 1000, random), axis=0)

    def own():
        return pr.OLS().fit(X, y).summary("bootstrap").table["se"]

    return Race(own, {"a loop over the normal equations": loop}, difference, 0.2)


@case(SMALL, (50_000, 40))
def interval_student(random, n, d):
    X, y = linear_rows(random, n, d)

    def peer():
        Z = sm.add_constant(X)
        return sm.OLS(y, Z).fit().get_prediction(Z).conf_int(obs=True)

    return Race(lambda: pr.OLS().fit(X, y).predict_interval(X), {"statsmodels": peer}, difference)


@case(SMALL, (100_000, 40))
def interval_conformal(random, n, d):
    X, y = linear_rows(random, 2 * n, d)

    def peer():
        model = linear_model.Ridge(0.01 * n).fit(X[:n], y[:n])
        reach = np.sort(np.abs(y[n:] - model.predict(X[n:])))[int(np.ceil(0.95 * (n + 1))) - 1]
        return model.predict(X)[:, None] + [-reach, reach]

    def own():
        model = pr.OLS(0.01, standardize=False).fit(X[:n], y[:n])
        return model.calibrate(X[n:], y[n:]).predict_interval(X)

    return Race(own, {"Ridge and a sort": peer}, difference)


@case(SMALL, (50_000, 40))
def posterior(random, n, d):
    X, y = linear_rows(random, n, d)

    def peer():
        mean, deviation = linear_model.BayesianRidge().fit(X, y).predict(X, return_std=True)
        return mean[:, None] + deviation[:, None] * [-1.96, 1.96]

    def own():
        return pr.OLS(10 / n).fit(X, y).posterior().predict_interval(X)

    return Race(own, {"BayesianRidge": peer}, difference, 0.05)


@case(SMALL, (50_000, 40))
def sample_responses(random, n, d):
    X, y = linear_rows(random, n, d)

    def peer():
        mean = linear_model.Ridge(1e-9).fit(X, y).predict(X)
        return random.normal(mean, np.std(y - mean, ddof=d + 1), (20, n))

    return Race(lambda: pr.OLS().fit(X, y).sample(X, 20), {"Ridge and NumPy": peer})


def standardized(X):
    return (X - X.mean(0)) / X.std(0)


def lasso_columns(X, y):
    """The columns at the strongest penalty within one standard error of the best."""
    Z, folds = standardized(X), RowStructure(len(y)).folds(5, 0)
    path = linear_model.LassoCV(eps=1e-4, cv=folds).fit(Z, y)
    mean, best = path.mse_path_.mean(1), path.mse_path_.mean(1).argmin()
    within = mean <= mean[best] + path.mse_path_[best].std() / 2
    return np.flatnonzero(linear_model.Lasso(path.alphas_[within][0]).fit(Z, y).coef_)


def by_columns(X, y):
    """Two selections are equal if least squares fits as well on either."""

    def risk(chosen):
        if isinstance(chosen, pr.selection.Selection):
            chosen = [int(name.removeprefix("x")) for name in chosen.columns]
        Z = np.column_stack([np.ones(len(y)), X[:, chosen]])
        return np.mean((y - Z @ least_squares(Z, y)) ** 2)

    return by(risk)


@case((400, 40), (10_000, 150))
def select_lasso(random, n, d):
    X, y = linear_rows(random, n, d, active=8)
    peers = {"LassoCV": partial(lasso_columns, X, y)}
    return Race(partial(pr.selection.lasso, X, y), peers, by_columns(X, y), 0.05)


@case((400, 40), (10_000, 150))
def select_split(random, n, d):
    X, y = linear_rows(random, n, d, active=8)

    def peer():
        chosen = lasso_columns(X[::2], y[::2])
        return sm.OLS(y[1::2], sm.add_constant(X[1::2, chosen])).fit().pvalues

    peers = {"LassoCV + statsmodels": peer}
    return Race(lambda: pr.selection.split_inference(X, y).summary(), peers)


@case((400, 40), (10_000, 150))
def select_forward(random, n, d):
    X, y = linear_rows(random, n, d, active=8)

    def loop():
        Z, chosen = X - X.mean(0), []
        gram, right = Z.T @ Z, y @ Z

        def gain(column):
            kept = [*chosen, column]
            return right[kept] @ np.linalg.solve(gram[np.ix_(kept, kept)], right[kept])

        for _ in range(10):
            chosen.append(max(set(range(d)) - set(chosen), key=gain))
        return chosen

    own = partial(pr.selection.forward, X, y, size=10)
    return Race(own, {"a loop over the Gram matrix": loop}, by_columns(X, y))


@case((400, 40), (4_000, 150))
def select_stability(random, n, d):
    X, y = linear_rows(random, n, d, active=8)

    def loop():
        Z, counts = standardized(X), np.zeros(d)
        for _ in range(100):
            rows = random.permutation(n)[: n // 2]
            half, response = Z[rows] - Z[rows].mean(0), y[rows] - y[rows].mean()
            counts[linear_model.lars_path(half, response, method="lasso", max_iter=8)[1]] += 1
        return np.flatnonzero(counts >= 75)

    return Race(partial(pr.selection.stability, X, y, size=8), {"a loop over lars_path": loop})


@case(SMALL, (20_000, 40))
def select_importance(random, n, d):
    X, y = linear_rows(random, 2 * n, d)
    own, peer = (model.fit(X[:n], y[:n]) for model in (pr.OLS(), linear_model.LinearRegression()))

    def theirs():
        options = {"scoring": "neg_mean_squared_error", "n_repeats": 10, "random_state": 0}
        found = inspection.permutation_importance(peer, X[n:], y[n:], **options)
        return np.sort(found.importances_mean)[::-1]

    def ours():
        return pr.selection.permutation_importance(own, X[n:], y[n:])["importance"]

    return Race(ours, {"permutation_importance": theirs}, difference, 0.1)


@case(SMALL, (50_000, 40))
def leave_one_out(random, n, d):
    X, y = linear_rows(random, n, d)
    model = pr.OLS(0.01, standardize=False)
    peers = {"RidgeCV": lambda: -linear_model.RidgeCV([0.01 * n]).fit(X, y).best_score_}
    return Race(lambda: pr.differentiable.leave_one_out(model, X, y).risk, peers, difference)


@case(SMALL, (50_000, 40))
def influence(random, n, d):
    X, y = linear_rows(random, n, d, labels=True)

    def peer():
        model = sm.GLM(y > 0, sm.add_constant(X), sm.families.Binomial())
        return model.fit(tol=1e-4).get_influence(observed=False).d_params

    def own():
        return pr.differentiable.influence(pr.ERM(loss="logistic"), X, y).coef

    return Race(own, {"statsmodels": peer}, difference, 1e-3)


@case(SMALL, (50_000, 40))
def differentiable_fit(random, n, d):
    X, y = map(torch.from_numpy, linear_rows(random, n, d))

    def gradient(coefficients):
        rows = X.clone().requires_grad_()
        return torch.autograd.grad(coefficients(rows).square().sum(), rows)[0]

    def solve(rows):
        Z = rows - rows.mean(0)
        return torch.linalg.solve(Z.T @ Z / n + 0.25 * torch.eye(d), y @ Z / n)

    def own(rows):
        return pr.differentiable.fit(rows, y, penalty={"ridge": 0.25}, standardize=False).coef

    peers = {"autograd through torch.linalg.solve": partial(gradient, solve)}
    return Race(partial(gradient, own), peers, difference)


@case(SMALL, (5_000, 40))
def tune_ridge(random, n, d):
    X, y = linear_rows(random, n + 4000, d, active=d // 3)
    Z, response = torch.from_numpy(standardized(X[:n])), torch.from_numpy(y[:n])
    folds = RowStructure(n).folds(5, 0)

    def predict(rows, logs, new):
        mean, level = Z[rows].mean(0), response[rows].mean()
        centred = Z[rows] - mean
        matrix = centred.T @ centred + len(centred) * logs.exp().diag()
        return level + (new - mean) @ torch.linalg.solve(matrix, response[rows] @ centred)

    def cost(values):
        logs = torch.tensor(values, requires_grad=True)
        errors = torch.cat([response[test] - predict(rows, logs, Z[test]) for rows, test in folds])
        total = n / 2 * errors.square().mean().log() + (logs - logs.mean()).square().sum() / 18
        return total.item(), torch.autograd.grad(total, logs)[0].numpy()

    def peer():
        start, options = np.full(d, -5.0), {"maxiter": 30, "gtol": 1e-3}
        logs = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", options=options).x
        new = (X[n:] - X[:n].mean(0)) / X[:n].std(0)
        return predict(slice(None), *map(torch.from_numpy, (logs, new))).numpy()

    def own():
        return pr.differentiable.tune_ridge(pr.OLS(), X[:n], y[:n]).model.predict(X[n:])

    excess = by(lambda predicted: np.mean((y[n:] - predicted) ** 2))
    return Race(own, {"L-BFGS and autograd on the same folds": peer}, excess, 0.02)
