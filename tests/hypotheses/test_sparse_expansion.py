"""A feature map keeps the dummies of many levels sparse, and fits as it does on dense ones."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import predlearn as pr
from predlearn.data.encoding import Encoder
from predlearn.data.features import Features
from predlearn.hypotheses import FeatureMap, Spline, Task
from predlearn.linalg.sparse import Sparse


def shops(rows=1500, levels=200, seed=0):
    random = np.random.default_rng(seed)
    shop, price = random.integers(0, levels, rows), random.random(rows)
    X = pd.DataFrame({"price": price, "shop": [f"shop {n}" for n in shop]})
    X["age"] = random.normal(size=rows)
    return X, np.sin(shop) + np.sin(6 * price) + X["age"].abs() + random.normal(size=rows) / 2


@pytest.mark.parametrize(
    ("loss", "penalty", "shrink"),
    [("squared", "auto", True), ("squared", None, False), ("logistic", {"roughness": 1e-3}, True)],
)
def test_a_sparse_spline_equals_the_dense_one(loss, penalty, shrink, monkeypatch, tmp_path):
    X, y = shops()
    y = y if loss == "squared" else np.digitize(y, [0.3, 1.3])
    X.loc[[3, 4], "age"] = 9999.0, np.nan
    new = X[:40].assign(shop=["unseen", *X["shop"][1:40]])
    scores = []
    for is_sparse in (True, False):
        monkeypatch.setattr(Encoder, "_is_mostly_zeros", lambda *_, own=is_sparse: own)
        model = pr.ERM(Spline(knots=6, shrink_levels=shrink), loss=loss, penalty=penalty).fit(X, y)
        assert isinstance(model.fitted_state().encoder.transform(X), Sparse) == is_sparse
        assert "Far values in 'age'" in " ".join(model.result_.notes)
        model.save(tmp_path / "model")
        loaded = pr.load(tmp_path / "model")
        with pytest.warns(pr.DataWarning, match="unseen"):
            scores.append((loaded.predict if loss == "squared" else loaded.predict_proba)(new))
    np.testing.assert_allclose(*scores, rtol=1e-5, atol=1e-5)


def test_a_spline_takes_more_levels_than_may_be_dense():
    X, y = shops(9000, 1200)
    models = [pr.ERM(Spline(knots=8, shrink_levels=True)), pr.OLS("cv")]
    with pytest.warns(pr.DataWarning, match="shop"):
        curved, line = (m.fit(X[:7000], y[:7000]).predict(X[7000:]) - y[7000:] for m in models)
    assert curved.std() < 0.6 and line.std() > 0.9


def test_shrunken_levels_have_a_ridge():
    X, y = shops(200, 8)
    spline = pr.ERM(Spline(shrink_levels=True), penalty={"roughness": 0.1}).fit(X[["shop"]], y)
    dummies = pd.get_dummies(X["shop"]).to_numpy(float)
    dummies = dummies - dummies.mean(0)
    effects = np.linalg.solve(dummies.T @ dummies + 0.1 * 200 * np.eye(8), dummies.T @ y)
    np.testing.assert_allclose(spline.predict(X[["shop"]]), y.mean() + dummies @ effects)


class Mixed(FeatureMap):
    def copied(self):
        return [2, -1, 0, -1, 2]

    def computed(self, column):
        return [torch.stack([column(0) * column(1), column(1).cos()], dim=1)]


def test_copies_may_stand_anywhere_among_the_computed_columns():
    csr = sparse.random_array((30, 3), density=0.5, rng=0, format="csr")
    x, hypothesis = Sparse(csr).dense(), Mixed()
    a, b, c = x.T
    expected = torch.stack([c, a * b, a, b.cos(), c], dim=1)
    features = Features.of(x)
    hypothesis.build(features, Task(pr.losses.Squared(), a, features.weight))
    torch.testing.assert_close(hypothesis.expand(x), expected)
    torch.testing.assert_close(hypothesis.expand_rows(Sparse(csr)).dense(), expected)
    theta = torch.arange(12.0, dtype=torch.float64).view(6, 2)
    scores = theta[0] + (expected - expected.mean(0)) / expected.std(0, correction=0) @ theta[1:]
    torch.testing.assert_close(hypothesis.scores_at(theta, Sparse(csr)), scores)
