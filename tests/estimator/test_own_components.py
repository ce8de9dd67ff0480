"""A user's module is trained as it is given, and never mistaken for another."""

import functools
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

import predlearn as pr
from predlearn.fingerprint import digest
from predlearn.hypotheses.base import seeded
from predlearn.reporting import report
from predlearn.studies.running import execution

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 2))
Y = 50 + 5 * (X[:, 0] + X[:, 1] ** 2 + RANDOM.normal(size=40))
BRIEF = {"lightning": {"epochs": 2}}
MODULE = """
    import functools, numpy as np, torch
    from torch import nn
    TAU, OPTIONS = 0.5, {"power": 2}
    def helper(r, floor=0.0): return r.clamp_min(floor)
    class Parent(nn.Module):
        gain = 1.0
        def __init__(self):
            super().__init__()
            self._shift, self.layer, self.activation = 3, nn.LazyLinear(1), nn.ReLU()
            self.register_buffer("hidden", torch.ones(300), persistent=False)
    class Own(Parent):
        def forward(self, x):
            kind = "u" in {"u", "v", "w"}
            return TAU * helper(x).sin() ** OPTIONS["power"] + 7
    def closing(k): return lambda x: x**k
    value = [Own(), closing(4), functools.partial(torch.clamp, max=9), np.random.default_rng(6)]
"""


def fingerprint_of(source):
    """The digest of a ``value`` that is defined without a file, as in a notebook."""
    names = {"__name__": "__main__"}
    exec(textwrap.dedent(source), names)
    return digest(names["value"])


class Expectile(nn.Module):
    def __init__(self, tau):
        super().__init__()
        self._tau = tau

    def forward(self, score, y):
        return torch.where(y > score, self._tau, 1 - self._tau) * (y - score) ** 2


class Leaning(pr.losses.MarginLoss):
    """At a margin of 0, where training starts, every slope gives the same risk."""

    def __init__(self, slope):
        super().__init__()
        self._slope = slope

    def of_margin(self, margin):
        return (1 - self._slope * margin) ** 2


class Squares(nn.Module):
    def __init__(self, strength):
        super().__init__()
        self._strength = strength

    def forward(self, weights):
        return self._strength * weights.square().sum()


class Decay(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.k = nn.Parameter(torch.tensor(1.0)), nn.Parameter(torch.tensor(1.0))

    def forward(self, x):
        return self.a * torch.exp(-self.k * x[:, 0])


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula, self.a, self.b = formula, nn.Linear(2, 1), nn.Linear(2, 1, bias=False)

    def forward(self, x):
        return self.formula(self, x)


class Direct(pr.hypotheses.Hypothesis):
    def allocate(self, columns, outputs):
        self.layer = nn.Linear(len(columns), outputs)

    def forward(self, x):
        return self.layer(x).squeeze(-1)


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr(report, "render", lambda study, *_: study.verdict)


@pytest.mark.parametrize(
    "change",
    [
        ("0.5", "0.6"), ('": 2', '": 3'), ("floor=0.0", "floor=1.0"), ("clamp_min", "clamp_max"),
        ("gain = 1.0", "gain = 2.0"), ("= 3,", "= 4,"), ("ReLU", "Tanh"), ("ones", "zeros"),
        ("sin", "cos"), ("+ 7", "+ 8"), ("+ 7", "- 7"), ("(4)", "(5)"),
        ("=9", "=8"), ("(6)", "(7)"),
    ],
    ids=" to ".join,
)  # fmt: skip
def test_a_fingerprint_changes_with_code_and_with_all_that_it_reads(change):
    assert fingerprint_of(MODULE) == fingerprint_of("\n    # A comment" + MODULE)
    assert fingerprint_of(MODULE) != fingerprint_of(MODULE.replace(*change))


def test_a_fingerprint_is_the_same_in_another_process():
    script = f"{textwrap.dedent(MODULE)}\nimport predlearn.fingerprint as f; print(f.digest(value))"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-"], input=script, text=True, env=environment
    )
    assert printed.strip() == fingerprint_of(MODULE)


@seeded(0)
def layers(activation):
    return nn.Sequential(nn.Linear(2, 4), activation, nn.Linear(4, 1))


@pytest.mark.parametrize(
    ("role", "one", "other"),
    [
        ("hypothesis", *({"mlp": {"activation": a, "width": 4}} for a in ("identity", "relu"))),
        ("hypothesis", layers(nn.ReLU()), layers(nn.Tanh())),
        ("loss", Leaning(0.1), Leaning(2.0)),
        ("penalty", Squares(0.01), Squares(10.0)),
        ("optimizer", *(functools.partial(torch.optim.SGD, momentum=m) for m in (0.0, 0.9))),
        ("trainer", {"gradient_clip_val": 1e-9}, {"gradient_clip_val": 1.0}),
    ],
    ids=["activation", "own module", "loss", "penalty", "optimizer", "trainer"],
)
def test_a_checkpoint_serves_no_other_model(tmp_path, role, one, other):
    def scores(value, folder):
        solver, arguments = {"epochs": 2, "checkpoint": folder}, {"loss": "logistic"}
        (solver if role in ("optimizer", "trainer") else arguments)[role] = value
        model = pr.ERM(**arguments, solver={"lightning": solver})
        return model.fit(X, Y > 55).decision_function(X)

    scores(one, tmp_path)
    np.testing.assert_array_equal(scores(other, tmp_path), scores(other, None))
    assert len(list(tmp_path.glob("*.ckpt"))) == 2


def powers(k):
    return make_pipeline(FunctionTransformer(lambda x: x**k), LinearRegression())


@pytest.mark.parametrize("make", [lambda k: pr.ERM(loss=Expectile(k / 4)), powers])
def test_a_run_folder_resumes_the_same_model_and_refits_a_changed_one(tmp_path, make):
    first, again = (pr.compare({"m": make(1)}, X, Y, folds=2, out=tmp_path) for _ in range(2))
    assert again.fits.equals(first.fits)
    changed, fresh = (pr.compare({"m": make(2)}, X, Y, folds=2, out=o) for o in (tmp_path, None))
    assert changed.scores.equals(fresh.scores) and not changed.scores.equals(first.scores)


def test_a_resumed_study_has_all_its_models(tmp_path, monkeypatch):
    models = {
        "own": pr.ERM(loss=pr.tune([Expectile(0.99), Expectile(0.5)])),
        "foreign": Ridge(pr.tune([1e6, 1.0])),
        "ols": pr.OLS(),
    }
    run = functools.partial(pr.compare, models, X, Y, folds=2, inner_folds=2, out=tmp_path)
    first = run().models
    monkeypatch.setattr(execution, "run_fits", None)
    resumed = run().models
    assert list(resumed) == list(models)
    for name in models:
        np.testing.assert_array_equal(resumed[name].predict(X), first[name].predict(X))
    assert resumed["own"].risk(X, Y) == first["own"].risk(X, Y)
    reopened = pr.load_study(tmp_path).models
    assert list(reopened) == ["ols"]
    for name, reason in [("own", "your own loss"), ("foreign", "call compare again")]:
        with pytest.raises(pr.InputError, match=reason):
            reopened[name]


def test_swept_and_tuned_objects_are_told_apart():
    models = {
        "s": pr.ERM(loss=pr.sweep([Expectile(0.1), Expectile(0.9)])),
        "t": pr.ERM(loss=pr.tune([Expectile(0.99), Expectile(0.5)])),
        "f": powers(1).set_params(functiontransformer__func=pr.sweep([lambda x: x, lambda x: -x])),
    }
    study = pr.compare(models, X, Y, folds=2, inner_folds=2)
    assert study.plan.models[:2] == ["s[loss=Expectile(tau=0.1)]", "s[loss=Expectile(tau=0.9)]"]
    assert [name.rpartition("=")[2] for name in study.plan.models[3:5]] == [
        "<lambda>#1]",
        "<lambda>#2]",
    ]
    assert study.records["t", 0].chosen == {"loss": "Expectile(tau=0.5)"}


@pytest.mark.parametrize("size", [5, 50])
def test_a_formula_keeps_its_meaning(size):
    t = np.linspace(0, 4, 40)[:, None]
    model = pr.ERM(Decay(), standardize=False).fit(t, size * np.exp(-0.7 * t[:, 0]))
    fitted = model.module_.module
    assert [fitted.a.item(), fitted.k.item()] == pytest.approx([size, 0.7], rel=0.01)


@pytest.mark.parametrize(
    ("formula", "shifted", "scaled"),
    [
        (lambda m, x: m.a(x)[:, 0], True, True),
        (lambda m, x: m.a(x) + m.b(x * x), True, True),
        (lambda m, x: m.b(x), False, True),
        (lambda m, x: m.a(x).relu_(), False, False),
        (lambda m, x: m.a(x).exp(), False, False),
        (lambda m, x: m.a(x) + x[:, :1], False, False),
        (lambda m, x: m.a(x * m.a(x)), False, False),
        (lambda m, x: m.a.requires_grad_(False)(x * m.b(x)), False, False),
    ],
    ids=["linear", "sum", "no bias", "in place", "exp", "skip", "used twice", "frozen"],
)
def test_units_change_only_where_the_module_can_absorb_them(formula, shifted, scaled):
    with seeded(0):
        module = pr.ERMModule(Formula(formula)).build(torch.tensor(X), torch.tensor(1e3 * Y))
    built = module.hypothesis
    assert (built.offset != 0, built.amplitude != 1) == (shifted, scaled)
    assert any("own units" in note for note in built.notes()) != scaled


def test_penalties_reach_scalars_and_need_something_to_act_on():
    model = pr.ERM(Decay(), penalty={"ridge": 3.0}, solver=BRIEF).fit(X, Y)
    size = sum(parameter.item() ** 2 for parameter in model.module_.parameters())
    assert model.objective_ - model.risk(X, Y) == pytest.approx(3 * size, rel=1e-5)
    only_bias = nn.Linear(2, 1)
    only_bias.weight.requires_grad_(False)
    with pytest.raises(pr.InputError, match="nothing to act on"):
        pr.ERM(only_bias, penalty={"ridge": 1.0}).fit(X, Y)


def test_a_direct_subclass_is_seeded_trained_in_float32_and_saved(tmp_path):
    state = torch.get_rng_state()
    one, again, other = (
        pr.ERM(Direct(), solver=BRIEF, random_state=seed).fit(X, Y) for seed in (0, 0, 1)
    )
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(again.predict(X), one.predict(X))
    assert not np.array_equal(other.predict(X), one.predict(X))
    one.save(tmp_path / "model")
    loaded = pr.load(tmp_path / "model", hypothesis=Direct())
    np.testing.assert_array_equal(loaded.predict(X), one.predict(X))


def test_a_direct_subclass_with_scores_in_a_column_is_refused():
    class Column(Direct):
        def forward(self, x):
            return self.layer(x)

    with pytest.raises(pr.InputError, match=r"shape \(2,\), but gave \(2, 1\)"):
        pr.ERM(Column()).fit(X, Y)
