"""Data frames with text and gaps, wide frames, and reading and writing files."""

from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import statsmodels.api as sm
from PIL import Image
from races import Race, by, case, difference
from simulated import curved_rows, linear_rows, mixed_frame
from sklearn import linear_model
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import predlearn as pr
from cases.main.curved import MLP, kernel_models, our_network, perceptrons


def encoded(model, sparse=True):
    """scikit-learn's way to what predlearn does to a frame."""
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(sparse_output=sparse), make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, model)


@case((400, 12), (80_000, 24))
def frame_ridge(random, n, d):
    X, y = mixed_frame(random, n, d)
    peers = {
        f"ColumnTransformer + Ridge, {form}": partial(
            encoded(linear_model.Ridge(1e-3 * n), form == "sparse").fit, X, y
        )
        for form in ("sparse", "dense")
    }
    excess = by(lambda model: np.mean((y[:4000] - model.predict(X[:4000])) ** 2))
    return Race(partial(pr.OLS(1e-3).fit, X, y), peers, excess, 1e-3)


@case((400, 12), (80_000, 24))
def frame_logistic(random, n, d):
    X, y = mixed_frame(random, n, d, labels=True)
    y = np.where(y > 0, "yes", "no")
    peer = encoded(linear_model.LogisticRegression(alpha=2e-3 * n))
    own = pr.ERM("linear", "logistic", {"ridge": 1e-3})
    excess = by(lambda model: log_loss(y[:4000], model.predict_proba(X[:4000])))
    peers = {"ColumnTransformer + LogisticRegression": partial(peer.fit, X, y)}
    return Race(partial(own.fit, X, y), peers, excess, 1e-3)


@case((1, 12), (150_000, 24))
def predict_frame(random, n, d):
    X, y = mixed_frame(random, n + 3000, d)
    own, peer = pr.OLS(1e-3), encoded(linear_model.Ridge(3, tol=1e-9))
    own, peer = (partial(model.fit(X[n:], y[n:]).predict, X[:n]) for model in (own, peer))
    return Race(own, {"ColumnTransformer + Ridge": peer}, difference, 1e-5)


@case((50, 500), (200, 10_000))
def frame_wide(random, n, d):
    X, y = linear_rows(random, n, d)
    X = pd.DataFrame(np.where(random.random(X.shape) < 0.02, np.nan, X)).add_prefix("gene ")
    peer = make_pipeline(SimpleImputer(), StandardScaler(), linear_model.Ridge(n))
    peers = {"SimpleImputer + Ridge": lambda: peer.fit(X, y).predict(X)}
    return Race(lambda: pr.OLS(1.0).fit(X, y).predict(X), peers, difference)


@case((400, 12), (150_000, 24), read_csv=[True])
@case((50, 500), (200, 5_000), read_csv_wide=[False])
def reading(mixed, random, n, d):
    frame = mixed_frame(random, n, d)[0] if mixed else pd.DataFrame(random.random((n, d)))
    write_csv(frame.round(6), "table.csv")
    peers = {
        f"pandas, {engine}": partial(pd.read_csv, "table.csv", engine=engine)
        for engine in ("pyarrow", "c")
    }

    def excess(*frames):
        return difference(*(frame.select_dtypes("number") for frame in frames))

    return Race(partial(pr.read_table, "table.csv"), peers, excess)


def write_csv(frame, path):
    """pandas would take longer over this than the race does."""
    import pyarrow
    from pyarrow import csv

    csv.write_csv(pyarrow.Table.from_pandas(frame.rename(columns=str), preserve_index=False), path)


@case((40, 32, 32), (1_000, 64, 64))
def read_images(random, n, height, width):
    for place in range(n):
        Path(f"images/{place % 2}").mkdir(parents=True, exist_ok=True)
        pixels = random.integers(256, size=(height, width, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"images/{place % 2}/{place:05}.jpg")

    def loop():
        files = sorted(Path("images").glob("*/*.jpg"))
        return np.stack([Image.open(file).convert("RGB") for file in files]).transpose(0, 3, 1, 2)

    own = partial(pr.read_images, "images", (height, width))
    return Race(lambda: own()[0], {"a Pillow loop": loop}, difference)


@case((400, 12), (50_000, 60))
def save_ols(random, n, d):
    """The fit is timed too, as only a model's first save works out its covariances."""
    X, y = linear_rows(random, n, d)

    def statsmodels():
        result = sm.OLS(y, sm.add_constant(X)).fit()
        result.cov_HC0, result.cov_HC3  # noqa: B018
        result.save("model.pickle", remove_data=True)

    def own():
        pr.OLS().fit(X, y).save("model.safetensors")

    return Race(own, {"statsmodels: fit, 3 covariances, save": statsmodels})


def stored_models(kind, random, n, d):
    X, y, *_ = curved_rows(random, n, d)
    if kind == "frame":
        X, y = mixed_frame(random, n, d)
    models = {
        "frame": (pr.OLS(1e-3), encoded(linear_model.Ridge())),
        "kernel": kernel_models(),
        "mlp": (our_network(MLP, 1), perceptrons((64, 64), 1)),
    }[kind]
    return [clone(model).fit(X, y) for model in models]


SHAPES = {"frame": [(400, 12), (2_000, 150)], "kernel": [(300, 10), (2_000, 10)]}
SHAPES["mlp"] = [(200, 10), (200, 1_000)]


def saving(kind, random, n, d):
    own, peer = stored_models(kind, random, n, d)
    peers = {"joblib.dump": partial(joblib.dump, peer, "model.joblib")}
    return Race(partial(own.save, "model.safetensors"), peers)


def loading(kind, random, n, d):
    race = saving(kind, random, n, d)
    for save in (race.ours, *race.peers.values()):
        save()
    peers = {"joblib.load": partial(joblib.load, "model.joblib")}
    return Race(partial(pr.load, "model.safetensors"), peers)


for kind, shapes in SHAPES.items():
    case(*shapes, **{f"save_{kind}": [kind]})(saving)
    case(*shapes, **{f"load_{kind}": [kind]})(loading)
