"""Steps a second against plain Lightning, and the default network's error on real tables."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from peers.networks import plain_lightning
from peers.real_tables import measure_tables, write_tables
from races import Race, case
from timing import call, timed

import predlearn as pr

WIDTH, BATCH = 32, 256
#: The parts that turn the default recipe into the plain one.
PLAIN = {
    "bins": 0, "clip": False, "embed_above": 0, "selection": 0, "validation": 0, "decay": 0,
    "averaging": 0, "mixed_precision": False, "muon": False, "adaptive": False, "linear": False,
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


SMALL_PEERS, LARGE_PEERS = ["realmlp_td", "hist_gbdt"], ["catboost", "lightgbm"]


@case(
    {"all": ()}, accuracy=[3, []], fitting_time=[1, ["realmlp_td"]], tabm=[1, ["tabm"]],
    large_tables=[1, ["catboost"]],
)  # fmt: skip
def on_tables(folds, peers, random, *, tables, peer_python=None, ours_only=False):
    """The peers run if there is an interpreter for them. For the others, peers.json stands in."""
    found = {"resnet": measure_tables("resnet", tables, folds)}
    for peer in peers if peer_python and not ours_only else []:
        found[peer] = call(peer_python, measure_tables, peer, tables, folds)
    errors, seconds = (pd.DataFrame(found).map(lambda pair, i=i: pair[i]) for i in (0, 1))
    same_rows = folds == 3 or any(Path(tables).glob("*.parquet"))
    if same_rows and (stored := Path(tables, "peers.json")).exists():
        errors = errors.combine_first(pd.read_json(stored).T.loc[errors.index])
    if set(LARGE_PEERS) <= set(errors):
        errors["better trees"] = errors[LARGE_PEERS].min(axis=1)
    ratios = errors.rdiv(errors["resnet"], axis=0)
    errors.loc["resnet over each, geometric mean"] = np.exp(np.log(ratios).mean())
    errors.loc["resnet over each, at most"] = ratios.max()
    seconds.loc["total"] = seconds.sum()
    for title, table, form in (("Error", errors, ".5g"), ("Seconds a fit", seconds, ".2f")):
        for name, row in table.iterrows():
            yield {title: name} | {model: format(value, form) for model, value in row.items()}


@case(
    {"all": ()}, held_out_small=["held_out"], held_out_large=["held_out_large"],
    development=["development"],
)  # fmt: skip
def on_packaged_tables(kind, random, *, peer_python, ours_only=False):
    call(peer_python, write_tables, kind)
    peers = LARGE_PEERS if kind == "held_out_large" else SMALL_PEERS
    return on_tables(3, peers, random, tables=".", peer_python=peer_python, ours_only=ours_only)


@case({"all": (100_000, 10, 50_000)})
def many_levels(random, n, d, levels):
    """The seconds of a step, as the difference of a longer and a shorter fit over their steps."""
    X = pd.DataFrame(random.standard_normal((n, d))).add_prefix("x")
    y = np.sin(2 * X["x0"]) + X["x1"] * X["x2"] + random.standard_normal(n)
    codes = pd.Series(random.permutation(n) % levels).map("level {}".format)
    pr.ERM("resnet").fit(X[:50], y[:50])
    for name, table in (("numbers", X), ("with levels", X.assign(codes=codes))):
        short, long = (
            pr.ERM("resnet", solver={"lightning": {"epochs": epochs}}).fit(table, y).result_
            for epochs in (1, 4)
        )
        step = (long.seconds - short.seconds) / (long.iterations - short.iterations)
        whole = timed(partial(pr.ERM("resnet").fit, table, y), rounds=1)[1]
        yield {"Table": name, "ms a step": f"{1000 * step:.1f}", "Default fit, s": f"{whole:.1f}"}
