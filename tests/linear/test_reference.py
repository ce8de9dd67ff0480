"""Fits whose answers come from NIST, R and CVXPY."""

import numpy as np
import pytest
from reference_cases import cases, data_of, fitted, new_data_of

import predlearn as pr


def in_order(values, case):
    """A column of a summary, as the case lists it."""
    if values.index.nlevels == 2:
        return values.unstack(sort=False)[case["terms"]].to_numpy()
    return values[case["terms"]].to_numpy()


def column(name, cov="classical"):
    return lambda model, case: in_order(model.summary(cov).table[name], case)


def statistic(name):
    return lambda model, case: getattr(model.summary(), name)


def bound(kind, side):
    """R's intervals are the classical ones, for a new row of weight 1."""
    options = {"kind": kind, "sample_weight": 1, "cov": "classical"}
    return lambda model, case: model.predict_interval(new_data_of(case), **options)[:, side]


def coefficients(model, case):
    table = np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_)])
    table = table[:, [["intercept", *model.terms_].index(term) for term in case["terms"]]]
    return table[0] if len(table) == 1 else table[1:]


def probabilities(model, case):
    table = model.predict_proba(new_data_of(case))
    return table[:, 1] if table.shape[1] == 2 else table


def identified(model, case):
    return coefficients(model, {"terms": case["identified_terms"]})


READERS = {
    "coef": coefficients,
    "identified_coef": identified,
    "probability": probabilities,
    "objective": lambda model, case: model.objective_,
    "fitted": lambda model, case: model.predict(data_of(case)[0]),
    "prediction": lambda model, case: model.predict(new_data_of(case)),
    "rank": lambda model, case: model.rank_,
    "edf": lambda model, case: model.edf_,
    **{name: column(name) for name in ("se", "p", "ci_low", "ci_high")},
    "t": column("stat"),
    "se_hc3": column("se", "HC3"),
    "se_observed": column("se", "classical"),
    "se_expected": column("se", "expected"),
    "identified_se": lambda model, case: column("se")(model, {"terms": case["identified_terms"]}),
    **{n: statistic(n) for n in ("df_resid", "residual_sd", "r2", "adj_r2", "f_stat", "loglik")},
    "mean_ci_low": bound("mean", 0),
    "mean_ci_high": bound("mean", 1),
    "pred_int_low": bound("prediction", 0),
    "pred_int_high": bound("prediction", 1),
}


def check(model, case):
    assert case["expected"]
    for key in case["expected"]:
        found, expected = READERS[key](model, case), np.array(case["expected"][key])
        tolerance = case["tolerance"][key]
        if case["kind"] == "nist":
            allowed = 10.0 ** -(12 if key == "coef" else tolerance["min_digits"])
            tolerance = {"rtol": allowed, "atol": 0 if expected.any() else allowed}
        np.testing.assert_allclose(found, expected, err_msg=key, **tolerance)
        if key == "coef" and "l1" in case["model"]["penalty"]:
            np.testing.assert_array_equal(found == 0, expected == 0)


@pytest.mark.parametrize("case", cases())
def test_erm_gives_the_known_answer(case):
    model = fitted(case)
    assert model.result_.status == "optimal"
    check(model, case)


@pytest.mark.parametrize("case", cases("nist"))
def test_nist_has_twelve_digits_under_the_defaults(case):
    check(fitted(case, standardize=True), case)


@pytest.mark.parametrize("case", cases("ols", "wls", "rank_deficient", "ridge"))
def test_ols_gives_the_known_answer(case):
    levels = {
        c: [e["reference"], *set(e["levels"]) - {e["reference"]}]
        for c, e in case["categorical"].items()
    }
    ridge = case["model"]["penalty"].get("l2", 0)
    check(pr.OLS(ridge, standardize=False, categorical=levels).fit(*data_of(case)), case)
