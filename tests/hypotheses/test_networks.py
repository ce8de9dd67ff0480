"""Networks for tables, their recipe, and a user's own module."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import predlearn as pr
from predlearn.hypotheses.base import seeded
from predlearn.hypotheses.recipe import RECIPES
from predlearn.training import fitting

BRIEF = {"lightning": {"epochs": 4, "batch_size": 32}}


def small(name="resnet", **recipe):
    return {name: {"width": 16, "recipe": {"members": 2, **recipe}}}


def curved(rows=200, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    return X, np.abs(X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * random.normal(size=rows)


def mixed(rows=300):
    random = np.random.default_rng(0)
    town, kind = random.integers(0, 30, rows), random.integers(0, 3, rows)
    X = pd.DataFrame({"town": [f"t{t}" for t in town], "kind": np.array(list("uvw"))[kind]})
    X["size"] = np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows))
    return X, town % 5 + 2.0 * kind + X["size"].fillna(3.0)


@pytest.fixture
def held_out(monkeypatch):
    """Each member's validation rows, in the latest fit."""
    rows, make_job = [], fitting.make_job

    def recorded(*arguments):
        job = make_job(*arguments)
        for train, held in job.splits:
            assert sorted([*train, *held]) == list(range(len(job.objective.y)))
        rows[:] = [held for _, held in job.splits]
        return job

    monkeypatch.setattr(fitting, "make_job", recorded)
    return rows


@pytest.mark.parametrize("name", ["mlp", "resnet"])
def test_the_default_learns_what_a_line_cannot_at_any_scale(name):
    (X, y), (X_new, y_new) = curved(400), curved(seed=1)
    model = pr.ERM(name).fit(X, 1e5 * y + 1e6)
    assert model.score(X_new, 1e5 * y_new + 1e6) > 0.85
    assert model.result_.status in ("early_stopped", "budget")


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
def test_units_and_offsets_do_not_change_a_fit(loss):
    X, y = curved()
    plain = pr.ERM(small(), loss, solver=BRIEF).fit(X, y).predict(X)
    moved = X * [1e-8, 1.0, 1e7] + [0.0, 1e6, -5.0]
    for scale, offset in [(1e6, 1e9), (1e-9, 0.0)]:
        model = pr.ERM(small(), loss, solver=BRIEF).fit(moved, scale * y + offset)
        np.testing.assert_allclose((model.predict(moved) - offset) / scale, plain, atol=1e-3)


def test_the_quantile_loss_gives_the_quantile():
    random = np.random.default_rng(0)
    X = random.uniform(size=(3000, 1))
    y = X[:, 0] * random.exponential(size=3000)
    model = pr.ERM(small(), {"quantile": {"tau": 0.9}}).fit(X, y)
    np.testing.assert_allclose(
        model.predict([[0.3], [0.7]]), np.log(10) * np.r_[0.3, 0.7], rtol=0.2
    )


@pytest.mark.parametrize("activation", ["identity", "relu", "sigmoid"])
def test_a_perceptron_recovers_its_own_kind_of_unit(activation):
    X, _ = curved()
    unit = getattr(torch, activation, torch.positive)(torch.tensor(X @ [2.0, -1.0, 0.5] + 0.5))
    y = -1e4 * unit.numpy() - 3e6
    assert pr.ERM({"perceptron": {"activation": activation}}).fit(X, y).score(X, y) > 0.999


def test_the_identity_perceptron_is_the_linear_model():
    X, y = curved()
    X = X * [1.0, 5.0, 0.2]
    arguments = {"penalty": {"ridge": 0.1}, "standardize": False}
    unit = pr.ERM({"perceptron": {"activation": "identity"}}, **arguments).fit(X, 7 * y)
    assert unit.objective_ == pytest.approx(pr.ERM(**arguments).fit(X, 7 * y).objective_, rel=1e-5)


@pytest.mark.parametrize("part", sorted(vars(RECIPES["tabular"]).keys() - {"mixed_precision"}))
def test_each_part_of_the_recipe_can_be_switched_off(part):
    X, y = mixed()
    y = y + 2 * np.cos(2 * X.select_dtypes("number").iloc[:, 0].fillna(0))
    epochs = None if part == "adaptive" else 2
    solver = {"lightning": {"epochs": epochs, "batch_size": 8, "lr": 0.05}}
    off = small(**{part: 1 if part == "members" else False})
    full, reduced = (pr.ERM(h, solver=solver).fit(X, y) for h in (small(), off))
    assert reduced.score(X, y) > 0.5
    if part == "validation":
        assert "validation" not in reduced.result_.history
    assert not np.array_equal(full.predict(X), reduced.predict(X))


def test_levels_gaps_and_unseen_levels_survive_saving(tmp_path):
    X, y = mixed()
    model = pr.ERM(small()).fit(X, y)
    assert model.score(X, y) > 0.97
    model.save(tmp_path / "net.safetensors")
    loaded = pr.load(tmp_path / "net.safetensors")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    for column in ("town", "kind"):
        with pytest.warns(pr.DataWarning, match=column):
            unseen = loaded.predict(X.assign(**{column: "new"}))
        assert unseen.mean() == pytest.approx(y.mean(), abs=0.4)


def test_the_group_lasso_drops_a_column_of_noise():
    X, y = curved()
    X = np.c_[X, np.random.default_rng(5).normal(size=len(X))]
    hypothesis = {"mlp": {"width": 8, "recipe": "plain"}}
    model = pr.ERM(hypothesis, penalty={"group_lasso": 0.01, "ridge": 0.003}).fit(X, y)
    sizes = model.module_.layers.first.weight[0].norm(dim=1)
    assert sizes[3] < 0.1 * sizes[:3].min()


def test_the_best_state_is_restored(held_out):
    X, y = curved(60)[0], np.random.default_rng(3).normal(size=60)
    model = pr.ERM(small(members=1, linear=False)).fit(X, y)
    curve, [rows] = model.result_.history["validation"], held_out
    assert model.result_.status == "early_stopped"
    assert model.risk(X[rows], y[rows]) == pytest.approx(min(curve), rel=1e-4)
    assert min(curve) < curve[-1]


def test_validation_rows_are_random_whole_groups_or_periods(held_out):
    X, y = curved()
    model, groups = pr.ERM(small(), solver=BRIEF), np.arange(200) % 20
    model.fit(X[y.argsort()], np.sort(y))
    assert all(60 < rows.mean() < 140 for rows in held_out)
    assert not set(held_out[0]) & set(held_out[1])
    model.fit(X, y, groups=groups)
    assert all(len(rows) == 10 * len(set(groups[rows])) for rows in held_out)
    time = np.random.default_rng(0).permutation(200)
    model.fit(X, y, time=time)
    assert all(np.ptp(time[rows]) == len(rows) - 1 for rows in held_out)
    assert time[held_out[0]].max() == 199


def test_a_column_that_was_constant_has_no_effect():
    X, y = curved()
    model = pr.ERM(small(), solver=BRIEF).fit(np.c_[X, np.full(200, 0.1)], y)
    np.testing.assert_array_equal(*(model.predict(np.c_[X, np.full(200, v)]) for v in (0.1, 9.0)))


def test_a_last_batch_of_one_row_passes_batch_normalization():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    model = pr.ERM(module, solver={"lightning": {"epochs": 3, "batch_size": 4}}).fit(*curved(5))
    assert model.result_.iterations == 6
    assert model.predict(curved(1)[0]).shape == (1,)


def test_an_own_module_is_copied_trained_in_any_units_and_saved(tmp_path):
    @seeded(0)
    def make(width):
        return nn.Sequential(nn.Linear(3, width), nn.SiLU(), nn.Linear(width, 1))

    module, (X, y), path = make(16), curved(), tmp_path / "own.safetensors"
    before = copy.deepcopy(module.state_dict())
    model = pr.ERM(module).fit(X * 1e3 + 1e5, y * 1e5 + 1e6)
    assert model.score(X * 1e3 + 1e5, y * 1e5 + 1e6) > 0.9
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    model.save(path)
    np.testing.assert_array_equal(pr.load(path, hypothesis=make(16)).predict(X), model.predict(X))
    with pytest.raises(pr.InputError, match="has the shape"):
        pr.load(path, hypothesis=make(8))


def test_an_own_module_keeps_the_range_of_its_last_activation():
    X, y = curved()
    module = nn.Sequential(nn.Linear(3, 1), nn.Softplus())
    assert pr.ERM(module, solver=BRIEF).fit(X, 100 * y).predict(30 * X).min() >= 0


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        (nn.Linear(2, 1), r"failed on encoded features of shape \(200, 3\)"),
        (nn.Linear(3, 2), "must give 1 score"),
        (nn.ReLU(), "no parameters"),
        ("conv_resnet", "needs images"),
        ({"mlp": {"recipe": {"member": 2}}}, "Did you mean 'members'"),
        ({"resnet": {"width": 10**6}}, "MAX_ENTRIES"),
    ],
)
def test_a_hypothesis_that_cannot_work_says_why(hypothesis, message):
    with pytest.raises(pr.InputError, match=message):
        pr.ERM(hypothesis).fit(*curved())
