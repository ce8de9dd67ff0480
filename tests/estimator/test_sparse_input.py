"""Sparse input, and frames with many levels, give the fit of the dense matrix."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

import predlearn as pr
from predlearn import cli
from predlearn.data import encoding
from predlearn.data.dependence import Dependence
from predlearn.data.dummies import WithUnseenLevels
from predlearn.data.inputs import as_table
from predlearn.errors import DataWarning, InputError
from predlearn.linalg import standardized
from predlearn.linalg.sparse import Sparse
from predlearn.studies.planning.config import load_config
from predlearn.studies.planning.sources import study_arguments

RIDGE = {"ridge": 0.05}
QUICK = {"lightning": {"epochs": 4}}


@pytest.fixture(autouse=True)
def small_matrices_stay_sparse(monkeypatch):
    monkeypatch.setattr(standardized, "COPIED", 0)


def matrix(rows=120, columns=12, seed=0, density=0.25):
    random = np.random.default_rng(seed)
    X = random.normal(1, 1, (rows, columns)) * (random.random((rows, columns)) < density)
    return X, X @ random.normal(size=columns) + random.normal(size=rows)


def frame(rows=150, levels=12, seed=0):
    random = np.random.default_rng(seed)
    town, year = np.arange(rows) % levels, random.integers(1990, 2020, rows)
    random.shuffle(town)
    kind = random.choice(list("abc"), rows)
    X = pd.DataFrame({"year": year, "town": [f"t{n}" for n in town], "kind": kind})
    return X, np.sin(town) + (year - 2005) / 10 + random.normal(size=rows)


def with_sparse_dummies(model, *rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding.Encoder, "_is_mostly_zeros", lambda *_: True)
        assert model.fit(*rows).fitted_state().encoder.sparse
    return model


def halves(X):
    """Unsorted entries that are each given twice."""
    rows, columns = (own[::-1] for own in X.nonzero())
    places = np.tile(rows, 2), np.tile(columns, 2)
    return sparse.coo_array((X[places] / 2, places), X.shape)


FORMS = [
    sparse.csr_array, sparse.csc_matrix, sparse.lil_array, sparse.dok_array, halves,
    lambda X: torch.tensor(X).to_sparse(),
    lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
]  # fmt: skip
PROBLEMS = [
    ("squared", None), ("squared", RIDGE), ("squared", {"lasso": 0.05}), ("absolute", RIDGE),
    ("squared", {"ridge": "cv"}), ("logistic", RIDGE), ("hinge", RIDGE), ("huber", RIDGE),
    ("logistic", {"group_lasso": 0.02, "ridge": 0.01}),
]  # fmt: skip


@settings(max_examples=2)
@pytest.mark.parametrize(("loss", "penalty"), PROBLEMS, ids=str)
@given(seed=st.integers(1, 999), standardize=st.booleans())
def test_sparse_coded_and_dense_fits_agree(loss, penalty, seed, standardize):
    def model():
        return pr.ERM(loss=loss, penalty=penalty, standardize=standardize)

    def target(y):
        return y > np.median(y) if loss in ("logistic", "hinge") else y

    (X, y), (table, z) = matrix(150, seed=seed), frame(seed=seed)
    weight, form = np.random.default_rng(seed).integers(0, 4, 150), FORMS[seed % len(FORMS)]
    dense, thin = model().fit(X, target(y), weight), model().fit(form(X), target(y), weight)
    dummies = model().fit(table, target(z), weight)
    coded = with_sparse_dummies(model(), table, target(z), weight)
    for ours, theirs in [(thin, dense), (coded, dummies)]:
        assert ours.objective_ == pytest.approx(theirs.objective_, rel=1e-6)
        assert ours.coef_ == pytest.approx(theirs.coef_, abs=5e-3)
        assert (ours.terms_, ours.result_.status) == (theirs.terms_, "optimal")


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_scikit_learns_ridge(form):
    X, y = matrix()
    model = pr.OLS(ridge=0.1, standardize=False).fit(form(X), y)
    expected = Ridge(0.1 * len(y)).fit(X, y).predict(X)
    assert model.predict(form(X)) == pytest.approx(expected, abs=1e-5)
    assert model.predict(X) == pytest.approx(expected, abs=1e-5)


def test_the_callers_matrix_stays_as_it_was():
    X = sparse.csr_array(([1, 2, 3], [1, 0, 1], [0, 2, 3, 3]), (3, 2))
    pr.OLS(ridge=1).fit(X, [1, 2, 4])
    assert (X.indices.tolist(), X.data.tolist(), X.dtype.kind) == ([1, 0, 1], [1, 2, 3], "i")


def test_a_sparse_frame_is_matched_by_name_and_may_hold_an_offset():
    X, y = matrix(columns=4)
    dense = pd.DataFrame(X, columns=list("abcd"))
    thin = dense.astype(pd.SparseDtype(float, 0))
    model, expected = (pr.OLS(offset="b").fit(own, y) for own in (thin, dense))
    assert model.terms_ == list("acd")
    for fitted in (model, expected):
        assert fitted.predict(thin[list("dcba")]) == pytest.approx(expected.predict(dense))


def test_a_wide_matrix_is_never_made_dense(tmp_path, monkeypatch):
    monkeypatch.setattr(Sparse, "dense", None)
    X = sparse.random_array((300, 100_000), density=1e-4, rng=0)
    model = pr.OLS(ridge=1).fit(X, np.arange(300) % 7)
    model.save(tmp_path / "model")
    for other in (pr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (other.predict(X) == model.predict(X)).all()
    with pytest.raises(InputError, match=r"300 x 100,000 .* sparse matrix"):
        model.summary()


@pytest.mark.parametrize(
    ("arguments", "value", "message"),
    [
        ({}, np.nan, "NaN at position 5 of the column 'x3'"),
        ({}, -np.inf, "infinity at position 5"),
        ({"hypothesis": "polynomial"}, 1, "Polynomial does not take sparse"),
        ({"categorical": [0]}, 1, "categorical does not apply"),
    ],
)
def test_what_sparse_input_cannot_serve_is_refused(arguments, value, message):
    X, y = matrix()
    X[5, 3] = value
    with pytest.raises(InputError, match=message):
        pr.ERM(**arguments).fit(sparse.csr_array(X), y)


def test_an_unseen_level_gets_the_average_effect_without_filling_its_row(monkeypatch, tmp_path):
    X, y = frame()
    dense, coded = pr.OLS().fit(X, y), with_sparse_dummies(pr.OLS(), X, y)
    new = X[:6].assign(town=["new", "t1", "new", "t0", "t2", "t3"], kind=list("azzabc"))
    coded.save(tmp_path / "model")
    assert pr.load(tmp_path / "model").summary().f_stat == pytest.approx(dense.summary().f_stat)
    with pytest.warns(DataWarning, match="did not see"):
        assert coded.predict_interval(new) == pytest.approx(dense.predict_interval(new))
        monkeypatch.setattr(WithUnseenLevels, "csr", None)
        assert pr.load(tmp_path / "model").predict(new) == pytest.approx(dense.predict(new))


def test_many_levels_are_refused_only_where_they_must_be_dense(monkeypatch):
    X, y = frame(3600, 1200)
    model = pr.OLS(ridge=0.001).fit(X, y)
    assert len(model.coef_) == 1204
    with pytest.raises(InputError, match="'town' has 1,200 levels"):
        pr.ERM("polynomial").fit(X, y)
    with pytest.raises(InputError, match="like an identifier"):
        pr.OLS(ridge=1).fit(X[:1200], y[:1200])
    monkeypatch.setattr(pr.limits, "MAX_DENSE_COLUMNS", 1000)
    for ask in (model.summary, model.posterior):
        with pytest.raises(InputError, match="'town' alone has 1,200"):
            ask()


def test_more_dummies_than_rows_need_no_penalty(monkeypatch):
    # The limits are lowered, so that a small frame counts as large.
    monkeypatch.setattr("predlearn.linear.columns._AS_DENSE", 1000)
    monkeypatch.setattr(encoding, "_SMALL_ENTRIES", 0)
    random = np.random.default_rng(0)
    X = pd.DataFrame({f"c{j}": random.permutation(100) % 20 for j in range(8)}).map("l{}".format)
    y = random.normal(size=100)
    assert pr.OLS(ridge=1).fit(X, y).fitted_state().encoder.sparse
    assert pr.OLS().fit(X, y).predict(X) == pytest.approx(y)


def test_inference_equals_the_dense_result():
    (X, y), (table, z) = matrix(), frame()
    thin = sparse.csr_array(X)
    for ours, theirs, rows, given_rows, target in [
        (pr.OLS().fit(thin, y), pr.OLS().fit(X, y), thin, X, y),
        (with_sparse_dummies(pr.OLS(), table, z), pr.OLS().fit(table, z), table, table, z),
    ]:
        pd.testing.assert_frame_equal(ours.summary().table, theirs.summary().table)
        expected = theirs.posterior().credible_interval(given_rows)
        assert ours.posterior().credible_interval(rows) == pytest.approx(expected)
        expected = pr.differentiable.leave_one_out(theirs, given_rows, target).risk
        assert pr.differentiable.leave_one_out(ours, rows, target).risk == pytest.approx(expected)
    assert pr.selection.forward(thin, y).columns == pr.selection.forward(X, y).columns


def test_training_rows_are_recognized_in_either_form():
    X, y = matrix(density=0.6)
    X += 0.0  # A sparse matrix has no -0.0.
    for fitted, new in [(X, sparse.csr_array(X)), (sparse.csr_array(X), X)]:
        with pytest.raises(InputError, match="120 of these 120 rows are training rows"):
            pr.OLS().fit(fitted, y).calibrate(new, y)


def test_copies_are_found_among_many_columns():
    X = sparse.random_array((200, 50_000), density=2e-4, rng=0, format="csr").astype(bool)
    rows = np.random.default_rng(0).permutation(np.r_[:200, :30])
    found = Dependence.find(as_table(X[rows]), rows % 2, True)
    assert (found.copies == pd.factorize(rows)[0]).all()


class SparseRidge(Ridge):
    def fit(self, X, y):
        assert sparse.issparse(X)
        self.coef_, self.intercept_ = np.zeros(X.shape[1]), y.mean()
        return self


def test_a_study_scores_as_on_the_dense_matrix():
    X, y = matrix()
    models, thin = {"ridge": pr.OLS(ridge=0.1)}, sparse.coo_matrix(X)
    ours = pr.compare(models | {"own": SparseRidge()}, thin, y, folds=2, repeats=1)
    theirs = pr.compare(models, X, y, folds=2, repeats=1)
    assert ours.table.loc["ridge", "rmse"] == pytest.approx(theirs.table.loc["ridge", "rmse"])
    assert ours.table.loc["own", "rmse"] == pytest.approx(ours.table.loc[ours.baseline, "rmse"])
    with pytest.raises(InputError, match="GaussianNB does not take sparse"):
        pr.compare({"bayes": GaussianNB()}, thin, y > 0)


def test_an_svmlight_file_keeps_its_indices(tmp_path, capsys):
    X, y = matrix()
    dump_svmlight_file(X, y, str(tmp_path / "train"), comment="made: today")
    read, labels = pr.read_table(tmp_path / "train", "y")
    assert read.toarray() == pytest.approx(X) and labels.to_numpy() == pytest.approx(y)
    model = pr.OLS().fit(read, labels)
    model.save(tmp_path / "model")
    # It has neither the first column nor the last.
    (tmp_path / "new").write_text("0 1:2\n0\n")
    with pytest.raises(SystemExit):
        cli.main(["predict", str(tmp_path / "model"), str(tmp_path / "new")])
    printed = list(map(float, capsys.readouterr().out.split()[1:]))
    assert printed == pytest.approx(model.intercept_ + np.array([2 * model.coef_[1], 0]))
    (tmp_path / "new").write_text("0 1:2 99:1\n")
    with pytest.warns(DataWarning, match="training did not see"):
        assert pr.read_table(tmp_path / "new", like=model).shape == (1, 12)


def test_a_config_reads_svmlight_files(tmp_path):
    (tmp_path / "train").write_text("".join(f"{n % 2} {n % 2}:1 2:{n}\n" for n in range(30)))
    (tmp_path / "test").write_text("0 0:1\n1 1:1\n")
    model = "{loss: logistic, penalty: {ridge: 0.1}}"
    text = f"data: {{path: train, target: y}}\nsplit: {{test_path: test}}\nmodels: {{m: {model}}}"
    (tmp_path / "study.yaml").write_text(text)
    arguments = study_arguments(load_config(tmp_path / "study.yaml"), classify=True)
    assert arguments["X"][[3]].toarray().tolist() == [[0, 1, 3]]
    assert arguments["test"][0].toarray().tolist() == [[1, 0, 0], [0, 1, 0]]


def test_a_network_learns_a_product_of_sparse_columns(tmp_path):
    random = np.random.default_rng(0)
    first, second, year = random.integers(0, 4, (3, 900))
    X = np.column_stack([np.eye(4)[first], 1000 * np.eye(4)[second], 2000 + year, 0 * year])
    X, y = sparse.csr_array(X), (-1.0) ** (first + second) + year / 5
    model = pr.ERM({"resnet": {"recipe": {"members": 1}}}, solver={"lightning": {"epochs": 10}})
    assert model.fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.9
    model.save(tmp_path / "model")
    assert pr.load(tmp_path / "model").predict(X.toarray()) == pytest.approx(model.predict(X))


@pytest.mark.cuda
def test_a_sparse_network_on_cuda_matches_the_cpu():
    X, y = matrix()
    network, thin = {"mlp": {"recipe": {"members": 2}}}, sparse.csr_array(X)
    models = [pr.ERM(network, solver=QUICK, device=device) for device in ("cpu", "cuda")]
    on_cpu, on_gpu = (model.fit(thin, y).predict(thin) for model in models)
    assert on_gpu == pytest.approx(on_cpu, abs=0.05 * y.std())
