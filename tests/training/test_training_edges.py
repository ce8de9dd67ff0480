"""The adaptive network on unusual tables, and with what earlier versions saved."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import Timer

import predlearn as pr
from predlearn.hypotheses.recipe import Recipe, resolve_recipe
from predlearn.training import blending
from predlearn.training.muon import Muon

SHORT = {"lightning": {"epochs": 5}}


def test_a_fit_with_dropout_leaves_the_global_generator_alone():
    random = np.random.default_rng(0)
    x = random.normal(size=(100, 2))
    y = x[:, 0] ** 2 + random.normal(size=100)
    state = torch.get_rng_state()
    pr.ERM({"mlp": {"dropout": 0.5}}, solver=SHORT).fit(x, y)
    assert torch.equal(state, torch.get_rng_state())


def test_a_table_that_is_one_column_of_many_levels():
    level = np.arange(3000) % 300
    X, y = pd.DataFrame({"shop": [f"s{k}" for k in level]}), level % 3 * 1.0
    model = pr.ERM("resnet", solver=SHORT).fit(X, y)
    assert model.score(X, y) > 0.9


def test_an_unseen_level_gets_the_average_effect_in_the_linear_part():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"kind": ["a"] * 190 + ["b"] * 10, "x": random.normal(size=200)})
    y = 10.0 * (X["kind"] == "b") + X["x"] + 0.1 * random.normal(size=200)
    model = pr.ERM("resnet", solver=SHORT).fit(X, y)
    assert model.result_.chosen["linear_share"] > 0.9
    with pytest.warns(pr.DataWarning):
        [predicted] = model.predict(pd.DataFrame({"kind": ["new"], "x": [0.0]}))
    assert predicted == pytest.approx(0.05 * 10, abs=0.2)


def test_a_recipe_that_was_saved_earlier_gains_no_later_parts():
    saved = {
        "bins": 32, "clip": True, "embed_above": 16, "selection": 1.0, "scale_target": True,
        "members": 8, "validation": 0.125, "decay": 0.3, "averaging": 0.05, "schedule": "linear",
        "mixed_precision": True,
    }  # fmt: skip
    assert resolve_recipe(saved) == Recipe(**saved)
    assert resolve_recipe({"members": 8}).muon


def test_muon_resumes_from_an_earlier_checkpoint():
    def trained(earlier):
        matrix, bias = torch.nn.Parameter(torch.eye(16) + 1), torch.nn.Parameter(torch.ones(16))
        optimizer = Muon([{"params": [matrix], "matrices": True}, {"params": [bias]}], lr=0.01)
        for _ in range(2):
            optimizer.zero_grad()
            (matrix @ bias).square().sum().backward()
            optimizer.step()
            if earlier:
                del optimizer.state[matrix]["size"]
                optimizer.param_groups[1]["matrices"] = False
        return matrix @ bias

    assert torch.equal(trained(earlier=True), trained(earlier=False))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_pixels_as_columns(dtype):
    images = np.random.default_rng(0).integers(0, 128, (64, 4, 4), dtype=np.uint8)
    labels = np.arange(64) % 2
    images[labels == 1, 1:3] += 100
    images = images.astype(dtype)
    assert pr.ERM("mlp", "logistic", solver=SHORT).fit(images, labels).score(images, labels) == 1


def test_a_callback_may_stop_before_the_first_validation():
    x = np.random.default_rng(0).normal(size=(100, 2))
    solver = {"lightning": {"callbacks": [Timer("00:00:00:00")]}}
    assert pr.ERM("resnet", solver=solver).fit(x, x[:, 0]).result_.iterations == 0


def test_a_class_that_the_linear_sample_misses_stays_possible(monkeypatch):
    monkeypatch.setattr(blending, "_ENTRIES", 1)
    x, y = np.random.default_rng(0).normal(size=(2000, 2)), np.zeros(2000)
    y[np.random.default_rng(0).permutation(2000)[-8:]] = 1
    model = pr.ERM("resnet", "logistic", solver=SHORT).fit(x, y)
    # The labels are noise, so the linear model should win, and give the class its share.
    assert model.result_.chosen["linear_share"] > 0.5
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(8 / 2000, rel=0.3)


def test_the_users_validation_rows_count_once(monkeypatch):
    judged = []
    monkeypatch.setattr(blending, "_calibrate", lambda *given: judged.append(len(given[2])))
    x = np.random.default_rng(0).normal(size=(220, 2))
    y = x[:, 0] * x[:, 1] > 0
    model = pr.ERM("resnet", "logistic", solver={"lightning": {"epochs": 20}})
    model.fit(x[:200], y[:200], X_val=x[200:], y_val=y[200:])
    assert judged == [20]
