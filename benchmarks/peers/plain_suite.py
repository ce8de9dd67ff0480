"""Five models on several tables, as a user of scikit-learn, skorch and Optuna would write it."""

import numpy as np
import pandas as pd
import torch
from sklearn.compose import TransformedTargetRegressor, make_column_selector
from sklearn.compose import make_column_transformer as by_column
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)
from torch import nn

from peers.networks import BATCH, RATE, Residual

#: The ranges that are searched: the ridge's strength on the mean loss, and the learning rate.
STRENGTHS, RATES = (1e-4, 1.0), (1e-4, 1e-1)
INNER_FOLDS = 5
TREES = {"early_stopping": False, "random_state": 0}


class Gated(nn.Module):
    """The user's own network: one gated hidden layer."""

    def __init__(self, inputs, outputs, width=64):
        super().__init__()
        self.hidden, self.last = nn.Linear(inputs, 2 * width), nn.Linear(width, outputs)

    def forward(self, x):
        return self.last(nn.functional.glu(self.hidden(x))).squeeze(1)


def encoder(*expansion):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    dummies = OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=False)
    text = make_column_selector(dtype_include="category")
    columns = by_column((dummies, text), remainder=numbers)
    return make_pipeline(columns, *expansion, VarianceThreshold(), StandardScaler())


def inner_folds(classes):
    return (StratifiedKFold if classes else KFold)(INNER_FOLDS, shuffle=True, random_state=0)


def ridge(X, y, classes, trials, *expansion):
    """scikit-learn's own fast searches: leave-one-out from one SVD, and warm-started paths."""
    alphas = len(X) * np.geomspace(*STRENGTHS, trials)
    model = RidgeCV(alphas)
    if classes:
        options = {"scoring": "neg_log_loss", "max_iter": 1000, "l1_ratios": (0,)}
        model = LogisticRegressionCV(Cs=np.sort(0.5 / alphas), cv=inner_folds(classes), **options)
    return make_pipeline(encoder(*expansion), model).fit(X, y)


def network(module, x, y, classes, lr, epochs):
    """AdamW at a falling rate, on rows that are already encoded."""
    from skorch import NeuralNetClassifier, NeuralNetRegressor
    from skorch.callbacks import LRScheduler

    torch.manual_seed(0)
    linear = torch.optim.lr_scheduler.LinearLR
    falling = LRScheduler(linear, start_factor=1.0, end_factor=0.0, total_iters=epochs)
    options = {
        "module": module(x.shape[1], outputs=classes or 1), "optimizer": torch.optim.AdamW,
        "optimizer__weight_decay": 0.0, "lr": lr, "batch_size": BATCH, "max_epochs": epochs,
        "iterator_train__shuffle": True, "train_split": None, "callbacks": [falling], "verbose": 0,
    }  # fmt: skip
    if classes:
        return NeuralNetClassifier(criterion=nn.CrossEntropyLoss, **options).fit(x, y)
    model = TransformedTargetRegressor(NeuralNetRegressor(**options), transformer=StandardScaler())
    return model.fit(x, y.astype(np.float32))


def searched_rate(x, y, classes, trials, epochs):
    """The best rate on one inner holdout."""
    import optuna

    *_, (fit, held) = inner_folds(classes).split(x, y)

    def objective(trial):
        lr = trial.suggest_float("lr", *RATES, log=True)
        model = network(Gated, x[fit], y[fit], classes, lr, epochs)
        return risk(model, x[held], y[held], classes)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    search = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=5))
    search.optimize(objective, n_trials=trials)
    return search.best_params["lr"]


def risk(model, X, y, classes):
    if classes:
        return log_loss(y, model.predict_proba(X), labels=range(classes))
    return mean_squared_error(y, model.predict(X))


def fold_risks(X, y, train, test, classes, trials, epochs):
    seen, target = X.iloc[train], y[train]
    trees = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    models = {
        "linear": ridge(seen, target, classes, trials),
        "polynomial": ridge(seen, target, classes, trials, PolynomialFeatures(include_bias=False)),
        "trees": trees(**TREES).fit(seen, target),
    }
    risks = {name: risk(model, X.iloc[test], y[test], classes) for name, model in models.items()}
    encode = make_pipeline(encoder(), FunctionTransformer(np.float32))
    x, unseen = encode.fit_transform(seen), encode.transform(X.iloc[test])
    rate = searched_rate(x, target, classes, trials, epochs)
    for name, module, lr in [("resnet", Residual, RATE), ("mine", Gated, rate)]:
        model = network(module, x, target, classes, lr, epochs)
        risks[name] = risk(model, unseen, y[test], classes)
    return risks


def run(datasets, trials, epochs):
    """A table of rmse or log loss, dataset by model."""
    table = {}
    for name, dataset in datasets.items():
        X, y, classes = dataset["X"], dataset["y"].to_numpy(), 0
        if dataset["task"] == "classification":
            labels, y = np.unique(y, return_inverse=True)
            classes = len(labels)
        risks = [fold_risks(X, y, *split, classes, trials, epochs) for split in dataset["folds"]]
        table[name] = pd.DataFrame(risks).mean() ** (1 if classes else 0.5)
    return pd.DataFrame(table).T[["linear", "polynomial", "resnet", "mine", "trees"]]


def warm_up():
    """Pay for the imports."""
    x = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)
    searched_rate(x, x[:, 0], 0, trials=1, epochs=1)
