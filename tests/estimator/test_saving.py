"""Model files: whole, safe, and equal to what was saved."""

import json
import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from stored_models import FOLDER, outputs, own_module, rows_for
from torch import nn

import predlearn as pr
from predlearn.estimator.storage import FORMAT

BRIEF = {"lightning": {"epochs": 2}}
RIDGE = {"ridge": 0.01}
MODELS = {
    "ols": pr.OLS("cv"),
    "huber": pr.ERM({"polynomial": {"degree": 2}}, "huber", RIDGE),
    "basis": pr.ERM({"basis": {"terms": ["log(body_mass_g)", "island"]}}, "absolute"),
    "spline": pr.ERM({"spline": {"knots": 5}}, pr.losses.Quantile(0.8), {"roughness": 0.1}),
    "kernel": pr.ERM("kernel", "logistic", RIDGE),
    "softmax": pr.ERM(
        "linear", "logistic", pr.penalties.GroupLasso(0.01) + pr.penalties.Ridge(0.1)
    ),
    "ovo": pr.ERM(
        "linear", "hinge", RIDGE, multiclass="ovo", categorical={"year": [2009, 2008, 2007]}
    ),
    "perceptron": pr.ERM("perceptron", "probit", solver=BRIEF),
    "mlp": pr.ERM("mlp", solver=BRIEF),
    "resnet": pr.ERM("resnet", "logistic", solver=BRIEF),
}
ATTRIBUTES = [
    "coef_",
    "intercept_",
    "terms_",
    "rank_",
    "edf_",
    "classes_",
    "objective_",
    "strengths_",
]


def penguins(classify):
    X, y = pr.datasets.penguins()
    X.loc[::9, "bill_depth_mm"] = np.nan
    return (X, y) if classify else (X.drop(columns="bill_length_mm"), X["bill_length_mm"])


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_equals_the_saved_one(name, tmp_path):
    X, y = penguins(hasattr(MODELS[name], "decision_function"))
    model = MODELS[name].fit(X, y)
    model.save(tmp_path / "first.safetensors")
    pr.load(tmp_path / "first.safetensors").save(tmp_path / "second.safetensors")
    loaded = pr.load(tmp_path / "second.safetensors")
    assert type(loaded) is type(model) and loaded.result_ == model.result_
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.risk(X, y) == model.risk(X, y)
    for attribute in ATTRIBUTES:
        np.testing.assert_equal(getattr(loaded, attribute, None), getattr(model, attribute, None))
    if hasattr(model, "path_"):
        np.testing.assert_equal(vars(loaded.path_), vars(model.path_))
    assert loaded.fit(X, y).objective_ == pytest.approx(model.objective_)


class Fourth(nn.Module):
    def forward(self, score, y):
        return (score - y) ** 4


class Largest(nn.Module):
    def forward(self, weights):
        return 1e-3 * weights.abs().max()


def test_own_modules_are_asked_for_and_then_loaded(tmp_path):
    def own():
        network = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
        return {"hypothesis": network, "loss": Fourth(), "penalty": Largest()}

    X, y = pr.datasets.concrete()
    model = pr.ERM(**own(), solver=BRIEF).fit(X, y)
    model.save(tmp_path / "own")
    for role in own():
        with pytest.raises(pr.InputError, match=f"{role}=..."):
            pr.load(tmp_path / "own", **{**own(), role: None})
    with pytest.raises(pr.InputError):
        pr.load(tmp_path / "own", **{**own(), "hypothesis": nn.Linear(8, 1)})
    np.testing.assert_array_equal(pr.load(tmp_path / "own", **own()).predict(X), model.predict(X))


class Focal(pr.losses.MarginLoss):
    def __init__(self, gamma):
        super().__init__()
        self.gamma = gamma

    def of_margin(self, margin):
        return -torch.sigmoid(-margin).pow(self.gamma) * nn.functional.logsigmoid(margin)


class Power(nn.Module):
    def __init__(self, power):
        super().__init__()
        self.power = power

    def forward(self, first, y=None):
        return first.abs().pow(self.power).sum() if y is None else (first - y).abs() ** self.power


class Tuned(pr.penalties.Ridge):
    def __init__(self, factor):
        super().__init__("cv", grid=[0.1, 0.01])
        self.factor = factor

    def measure(self, weights):
        return self.factor * weights.square().sum()


class Hinge(pr.hypotheses.FeatureMap):
    def __init__(self, knot):
        super().__init__()
        self.knot = knot

    def expand(self, x):
        return (x - self.knot).relu()


def network(activation):
    return nn.Sequential(nn.Linear(2, 8), activation(), nn.Dropout(), nn.Linear(8, 1))


@pytest.mark.parametrize(
    ("role", "make", "right", "wrong", "classes"),
    [
        ("hypothesis", network, nn.ReLU, nn.Tanh, 0),
        ("hypothesis", network, nn.ReLU, nn.LeakyReLU, 0),
        ("hypothesis", Hinge, 1000, 1001, 0),
        ("loss", Focal, 2, 5, 2),
        ("loss", Focal, 2, 2.1, 3),
        ("loss", Power, 2, 3, 0),
        ("penalty", Power, 2, 3, 0),
        ("penalty", Tuned, 1, 2, 0),
    ],
)
def test_a_module_that_computes_something_else_is_refused(
    role, make, right, wrong, classes, tmp_path
):
    X = np.random.default_rng(0).normal(1000, 10, (40, 2))
    y = np.arange(40) % classes if classes else X[:, 0] / 3
    model = pr.ERM(**{role: make(right)}, solver=BRIEF).fit(X, y)
    model.save(tmp_path / "first")
    pr.load(tmp_path / "first", **{role: make(right)}).save(tmp_path / "second")
    for file in (tmp_path / "first", tmp_path / "second"):
        with pytest.raises(pr.InputError, match=f"This {role} computes something else"):
            pr.load(file, **{role: make(wrong)})
        np.testing.assert_equal(pr.load(file, **{role: make(right)}).predict(X), model.predict(X))
        assert not any(value.tobytes() in file.read_bytes() for value in X.ravel())


def test_the_first_format_says_which_errors_it_has_and_knows_its_rows(tmp_path):
    model, (X, mass, _) = pr.load(FOLDER / "models-1" / "ols.safetensors"), rows_for("ols")
    model.save(tmp_path / "again")
    fresh = pr.OLS().fit(X, mass)
    for own in (model, pr.load(tmp_path / "again")):
        assert own.summary().cov == "classical" and "without HC3" in str(own.summary())
        for cov in ("classical", "HC3", "sandwich"):
            np.testing.assert_allclose(own.summary(cov).table["se"], fresh.summary(cov).table["se"])
        with pytest.raises(pr.InputError, match="training rows"):
            own.calibrate(X[:20], mass[:20])


@pytest.fixture
def saved(tmp_path):
    pr.OLS().fit([[1], [2], [4]], [1, 2, 3]).save(tmp_path / "model")
    return tmp_path / "model"


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="space"):
        pr.OLS().fit([[1], [2]], [5, 9]).save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_other_files_are_refused_and_never_run(saved):
    whole, marker = saved.read_bytes(), saved.with_name("marker")
    for content in (b"", whole[:-9], whole[:40], pickle.dumps(MakesFolder(marker))):
        saved.write_bytes(content)
        with pytest.raises(pr.InputError, match="not a whole predlearn model"):
            pr.load(saved)
    assert not marker.exists()
    save_file({"w": torch.zeros(1)}, saved)
    with pytest.raises(pr.InputError, match="not a predlearn model"):
        pr.load(saved)


def test_a_newer_format_is_refused(saved):
    with safe_open(saved, "pt") as file:
        document = json.loads(file.metadata()["predlearn"])
    assert document["format"] == FORMAT == 2
    save_file(
        load_file(saved),
        saved.with_name("new"),
        {"predlearn": json.dumps({**document, "format": 3})},
    )
    with pytest.raises(pr.InputError, match=r"format 3.*Upgrade"):
        pr.load(saved.with_name("new"))


@pytest.mark.parametrize(
    "file", sorted(FOLDER.glob("models-*/*.safetensors")), ids=lambda f: f"{f.parent.name}-{f.stem}"
)
def test_models_of_every_format_still_open(file):
    model = pr.load(file, hypothesis=own_module() if file.stem == "own" else None)
    found = outputs(model, rows_for(file.stem)[0])
    for name, expected in json.loads(file.with_name("outputs.json").read_text())[file.stem].items():
        if isinstance(expected[0], str):
            assert found[name] == expected
        else:
            np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=1e-5)


def test_the_first_format_has_a_stored_model_of_each_of_its_hypotheses():
    names = "linear polynomial basis spline kernel perceptron mlp resnet conv_resnet own"
    assert {file.stem for file in FOLDER.glob("models-1/*")} >= set(names.split())


@given(st.data())
def test_a_damaged_file_opens_whole_or_is_refused(tmp_path_factory, data):
    source = data.draw(st.sampled_from(["ols", "spline", "resnet", "kernel"]))
    content = bytearray((FOLDER / f"models-{FORMAT}" / f"{source}.safetensors").read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    file = tmp_path_factory.mktemp("damaged") / "model"
    file.write_bytes(content)
    try:
        model = pr.load(file)
    except pr.InputError:
        return
    X = rows_for(source)[0]
    whole = pr.load(FOLDER / f"models-{FORMAT}" / f"{source}.safetensors")
    np.testing.assert_array_equal(model.predict(X), whole.predict(X))


def test_another_activation_is_refused_when_the_targets_lie_far_from_zero(tmp_path):
    def network(activation):
        return nn.Sequential(nn.Linear(2, 8), activation, nn.Linear(8, 1))

    X = np.random.default_rng(0).normal(size=(60, 2))
    pr.ERM(network(nn.ReLU()), solver=BRIEF).fit(X, 1e7 + X[:, 0]).save(tmp_path / "net")
    pr.load(tmp_path / "net", hypothesis=network(nn.ReLU()))
    with pytest.raises(pr.InputError, match="computes something else"):
        pr.load(tmp_path / "net", hypothesis=network(nn.Tanh()))
