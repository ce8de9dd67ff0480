"""torch's own classification losses, given as ``loss``."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from torch import nn

import predlearn as pr

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 2))
LATENT = 2 * X[:, 0] + RANDOM.logistic(size=120)
TWO, THREE = (LATENT > 0).astype(float), np.digitize(LATENT, [-1, 1])
SERVED = [
    (nn.BCEWithLogitsLoss(), TWO),
    (nn.BCEWithLogitsLoss(pos_weight=torch.ones(1)), np.where(TWO, "yes", "no")),
    (nn.SoftMarginLoss(), 2 * TWO - 1),
    (nn.CrossEntropyLoss(), TWO),
    (nn.CrossEntropyLoss(), THREE),
]


@pytest.mark.parametrize(("loss", "y"), SERVED)
def test_they_are_logistic_regression_also_after_loading(loss, y, tmp_path):
    peer = LogisticRegression(alpha=0, solver="newton-cg", tol=1e-12).fit(X, y)
    model = pr.ERM(loss=loss)
    assert is_classifier(model)
    model.fit(X, y).save(tmp_path / "model")
    loaded = pr.load(tmp_path / "model")
    for fit in (model, loaded, pr.load(tmp_path / "model", loss=loss), clone(loaded).fit(X, y)):
        np.testing.assert_allclose(fit.predict_proba(X), peer.predict_proba(X), atol=1e-7)
        assert fit.score(X, y) == pytest.approx(peer.score(X, y))


def test_a_study_of_them_classifies():
    models = {"named": "logistic", "two": nn.BCEWithLogitsLoss(), "any": nn.CrossEntropyLoss()}
    table = pr.compare({name: pr.ERM(loss=loss) for name, loss in models.items()}, X, TWO).table
    np.testing.assert_allclose(table.loc[list(models), "log_loss"], table.loc["named", "log_loss"])


@pytest.mark.parametrize(
    ("loss", "y"), [(nn.BCEWithLogitsLoss(), TWO[:, None]), (nn.CrossEntropyLoss(), THREE)]
)
def test_a_module_with_them_predicts_labels(loss, y):
    x, y = torch.tensor(X), torch.tensor(y)
    module = pr.ERMModule("linear", loss).build(x, y)
    nn.init.normal_(module.hypothesis.theta, generator=torch.Generator().manual_seed(0))
    score = module(x)
    index = score.argmax(1) if score.ndim == 2 else score > 0
    assert module.predict_step(x).tolist() == index.tolist()
    ours = module.loss(score, module.loss.targets(y.flatten().long())).mean()
    torch.testing.assert_close(ours, loss(score.view(len(x), -1), y))
    restored = pr.ERMModule()
    restored.load_state_dict(module.state_dict())
    assert restored.predict_step(x).equal(module.predict_step(x))


class Focal(nn.BCEWithLogitsLoss):
    def forward(self, score, y):
        return super().forward(score, y) * (y - score.sigmoid()).square()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (nn.BCEWithLogitsLoss(pos_weight=torch.tensor(3.0)), "pos_weight.*sample_weight"),
        (nn.BCEWithLogitsLoss(weight=torch.tensor(3.0)), "argument weight"),
        (nn.CrossEntropyLoss(weight=torch.tensor([1.0, 2.0, 1.0])), "argument weight"),
        (nn.CrossEntropyLoss(label_smoothing=0.1), "label_smoothing"),
        (nn.CrossEntropyLoss(ignore_index=0), "ignore_index"),
        (nn.BCEWithLogitsLoss(), "two classes"),
        (nn.BCELoss(), "loss='logistic'"),
        (nn.NLLLoss(), "loss='logistic'"),
        (nn.KLDivLoss(), "loss='logistic'"),
        (nn.MultiLabelSoftMarginLoss(), "loss='logistic'"),
        (nn.MultiMarginLoss(), "loss='hinge'"),
        (nn.HingeEmbeddingLoss(), "loss='hinge'"),
        (Focal(), "MarginLoss"),
    ],
    ids=str,
)
def test_what_is_not_the_logistic_loss_is_refused(loss, message):
    with pytest.raises(pr.InputError, match=message):
        pr.ERM(loss=loss).fit(X, THREE)
    with pytest.raises(pr.InputError, match=message):
        pr.ERMModule(loss=loss).build(torch.tensor(X), torch.tensor(THREE))


def test_a_network_may_give_two_classes_a_logit_each(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 2))
    torch.manual_seed(0)
    y, network = X[:, 0] > 0, nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2))
    solver = {"lightning": {"epochs": 30, "lr": 0.1}}
    model = pr.ERM(network, nn.CrossEntropyLoss(), solver=solver).fit(X, y)
    assert model.score(X, y) > 0.9
    model.save(tmp_path / "model")
    loaded = pr.load(tmp_path / "model", hypothesis=network)
    assert (loaded.predict_proba(X) == model.predict_proba(X)).all()
    with pytest.raises(pr.InputError, match="must give 1 score"):
        pr.ERM(network).fit(X, X[:, 0])


@pytest.mark.parametrize(
    ("loss", "score"), [(nn.BCEWithLogitsLoss(), -1.62533851), (nn.PoissonNLLLoss(), -1.17918435)]
)
def test_a_model_of_the_first_format_stays_the_same_when_saved_again(loss, score, tmp_path):
    file = Path(__file__).parents[1] / "fixtures" / f"format1_{type(loss).__name__}.safetensors"
    pr.load(file, loss=loss).save(tmp_path / "again")
    for path in (file, tmp_path / "again"):
        assert pr.load(path, loss=loss).predict([[0.0]]) == pytest.approx([score])
