"""Work past a limit is refused before its memory is taken."""

import subprocess
import sys

import numpy as np
import pytest

import predlearn as pr

TOO_LARGE = """
import resource
import numpy as np
import predlearn as pr

wide, tall = np.random.default_rng(0).normal(size=(2, 200_000, 1))
wide = wide.reshape(2000, 100)
jobs = [
    (pr.ERM({"polynomial": {"degree": 10}}), wide),
    (pr.ERM({"polynomial": {"degree": 10**9}}), wide),
    (pr.ERM({"polynomial": {"degree": 50_000}}), tall[:50]),
    (pr.ERM({"polynomial": {"degree": 3}}), tall.repeat(50, 1)),
    (pr.ERM({"kernel": {"landmarks": 10**6}}), tall),
    (pr.ERM({"spline": {"knots": 10**6}}), tall),
    (pr.ERM({"spline": {"knots": 3000}}, penalty=None), tall.repeat(20, 1)),
    (pr.ERM({"resnet": {"width": 10**6}}), wide),
    (pr.ERM({"mlp": {"depth": 10**7}}), wide),
    (pr.ERM({"conv_resnet": {"width": 10**5}}), wide.reshape(2000, 10, 10)),
    (pr.ERM("polynomial", categorical=[0]), tall),
    (pr.ERM(loss="hinge", multiclass="ovo"), wide),
]
pr.OLS().fit(wide, wide[:, 0])
with open("/proc/self/statm") as file:
    taken = int(file.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + 2**30, -1))
resource.setrlimit(resource.RLIMIT_CPU, (60, -1))
for model, X in jobs:
    try:
        model.fit(X, np.arange(len(X)) % 900)
    except pr.InputError as error:
        print(error)
many = {"ridge": pr.sweep(list(range(1, 1000))), "lasso": pr.tune(list(range(1, 1000)))}
studies = [({"m": pr.ERM(penalty=many)}, {}), ({"m": pr.OLS()}, {"repeats": 10**9})]
for models, options in studies:
    try:
        pr.compare(models, wide, wide[:, 0], **options)
    except pr.InputError as error:
        print(error)
print(len(jobs) + len(studies))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_each_refusal_comes_within_a_cap_on_memory_and_time():
    done = subprocess.run([sys.executable, "-c", TOO_LARGE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *messages, count = done.stdout.splitlines()
    assert len(messages) == int(count)
    assert all("predlearn.limits.MAX_" in message for message in messages)


@pytest.mark.parametrize(("limit", "size"), [("MAX_TERMS", 9), ("MAX_ENTRIES", 900)])
def test_a_limit_can_be_moved(limit, size, monkeypatch):
    X = np.random.default_rng(0).normal(size=(100, 3))
    monkeypatch.setattr(pr.limits, limit, size)
    assert len(pr.ERM("polynomial").fit(X, X[:, 0]).coef_) == 9
    monkeypatch.setattr(pr.limits, limit, size - 1)
    with pytest.raises(pr.InputError, match=limit):
        pr.ERM("polynomial").fit(X, X[:, 0])
