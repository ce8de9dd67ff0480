"""Studies and fits in several threads act as they do alone, and leave the process as it was."""

import logging
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info, threadpool_limits
from torch import nn

import predlearn as pr
from predlearn.hypotheses.base import seeded
from predlearn.linalg.threads import single_threaded

X = np.random.default_rng(0).normal(size=(40, 2))
Y = X[:, 0] + X[:, 1] ** 2


def in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def process_state():
    return {
        "warnings": (list(warnings.filters), warnings.showwarning, warnings._showwarnmsg_impl),
        "generator": torch.get_rng_state().tolist(),
        "torch threads": (torch.get_num_threads(), in_new_thread(torch.get_num_threads)),
        "pools": [pool["num_threads"] for pool in threadpool_info()],
        "loggers": [logging.getLogger(f"lightning.{n}").level for n in ("pytorch", "fabric")],
        "style": [matplotlib.rcParams[key] for key in ("font.size", "svg.fonttype")],
    }


@pytest.fixture(autouse=True)
def _two_cores():
    before = torch.get_num_threads()
    with threadpool_limits(2, "blas"):
        torch.set_num_threads(2)
        yield
    torch.set_num_threads(before)


class Waiting(Ridge):
    """Warns once every party has reached the ``barrier``."""

    barrier = None

    def fit(self, X, y):
        Waiting.barrier.wait(60)
        warnings.warn(f"alpha is {self.alpha}", UserWarning, stacklevel=1)
        Waiting.barrier.wait(60)
        return super().fit(X, y)


def test_each_study_hears_its_own_warnings_and_no_other_threads(monkeypatch):
    monkeypatch.setattr(Waiting, "barrier", barrier := threading.Barrier(5))

    # Imported before the state is taken, as a dependency adds filters for its own warnings.
    compare = pr.compare

    def study(alpha):
        return compare({"m": Waiting(alpha), "ols": pr.OLS()}, X, Y, folds=2)

    before = process_state()
    with ThreadPoolExecutor(4) as pool:
        studies = pool.map(study, range(4))
        for _ in range(2):
            barrier.wait(60)
            try:
                # The tests' own filter makes it an error.
                with pytest.raises(UserWarning):
                    warnings.warn("a bystander's", UserWarning, stacklevel=1)
            finally:
                barrier.wait(60)
        heard = [each.warnings for each in studies]
    assert heard == [[f"m (2 of 2 fits): alpha is {alpha}"] for alpha in range(4)]
    assert process_state() == before


def test_networks_in_threads_equal_those_fitted_alone():
    with seeded(0):
        own = nn.Sequential(nn.Linear(2, 8), nn.Dropout(), nn.Linear(8, 1))

    def predictions(seed):
        hypothesis = own if seed % 2 else {"resnet": {"width": 8}}
        solver = {"lightning": {"epochs": 4, "batch_size": 8}}
        return pr.ERM(hypothesis, solver=solver, random_state=seed).fit(X, Y).predict(X)

    alone, before = list(map(predictions, range(4))), process_state()
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(predictions, range(4))), alone)
    assert process_state() == before


def test_reports_in_threads_leave_the_style_of_plots(tmp_path):
    study = pr.compare({"ols": pr.OLS()}, X, Y, folds=2)
    study.report(tmp_path / "alone")
    before = process_state()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(study.report, [tmp_path / "0", tmp_path / "1"]))
    assert process_state() == before
    assert len({file.read_bytes() for file in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize("overlap", [False, True])
def test_a_thread_that_starts_during_a_fit_gets_all_cores(overlap):
    def fit():
        pr.OLS().fit(X, Y)
        return torch.get_num_threads()

    with ThreadPoolExecutor(1) as pool:
        with single_threaded():
            pool.submit(fit if overlap else torch.get_num_threads).result()
        assert pool.submit(fit).result() == 2
    assert in_new_thread(torch.get_num_threads) == 2
