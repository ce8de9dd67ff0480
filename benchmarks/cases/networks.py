"""Steps a second against plain Lightning, and the default network's error on real tables."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from peers.networks import plain_lightning
from peers.real_tables import measure_tables, write_tables
from races import Race, case
from timing import call

import predlearn as pr

WIDTH, BATCH = 32, 256
#: The parts that turn the default recipe into the plain one.
PLAIN = {
    "bins": 0, "clip": False, "embed_above": 0, "selection": 0, "validation": 0, "decay": 0,
    "averaging": 0, "mixed_precision": False,
}  # fmt: skip


@case({"one": (10_240, 20, 25, 1), "ten": (10_240, 20, 25, 10)})
def steps(random, n, d, epochs, networks, device="cpu"):
    """The same layers, optimizer and batch size. Ours are stacked, and the peer's go in turn."""
    X = torch.from_numpy(random.standard_normal((n, d), dtype=np.float32))
    y = X[:, 0].sin() + X[:, 1] * X[:, 2]
    layers = {"width": WIDTH, "depth": 2, "activation": "silu"}
    resnet = {"resnet": {**layers, "recipe": {**PLAIN, "members": networks}}}
    solver = {"lightning": {"epochs": epochs, "batch_size": BATCH}}
    model = pr.ERM(resnet, solver=solver, device=device)

    def own():
        assert model.fit(X, y).result_.iterations == epochs * n // BATCH

    peers = {"plain Lightning": partial(plain_lightning, X, y, WIDTH, epochs, BATCH, device)}
    return Race(own, peers, budget=n * epochs / 100_000, peer_runs=networks)


@case({"all": ()}, accuracy=[3], fitting_time=[1])
def on_tables(folds, random, *, tables, peer_python=None, ours_only=False):
    """The peers run if there is an interpreter for them. Otherwise peers.json stands in."""
    found = {"resnet": measure_tables("resnet", tables, folds)}
    if peer_python and not ours_only:
        found["realmlp_td"] = call(peer_python, measure_tables, "realmlp_td", tables, folds)
        found["hist_gbdt"] = measure_tables("hist_gbdt", tables, folds)
    errors, seconds = (pd.DataFrame(found).map(lambda pair, i=i: pair[i]) for i in (0, 1))
    if folds == 3 and (stored := Path(tables, "peers.json")).exists():
        errors = errors.combine_first(pd.read_json(stored).T.loc[errors.index])
    ratios = errors.rdiv(errors["resnet"], axis=0)
    errors.loc["resnet over each, geometric mean"] = np.exp(np.log(ratios).mean())
    seconds.loc["total"] = seconds.sum()
    for title, table, form in (("Error", errors, ".5g"), ("Seconds a fit", seconds, ".2f")):
        for name, row in table.iterrows():
            yield {title: name} | {model: format(value, form) for model, value in row.items()}


@case({"all": ()}, held_out=["held_out"], development=["development"])
def on_packaged_tables(kind, random, *, peer_python, ours_only=False):
    call(peer_python, write_tables, kind)
    return on_tables(3, random, tables=".", peer_python=peer_python, ours_only=ours_only)
