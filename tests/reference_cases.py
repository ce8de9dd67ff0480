"""The fits with known answers, in predlearn's terms."""

import json

import pandas as pd
import pytest
from conftest import SHARED

import predlearn as pr

_FILE = SHARED / "reference" / "cases.json"
_PENALTIES = {"l1": "lasso", "l2": "ridge", "rkhs": "ridge", "roughness": "roughness"}


def cases(*kinds):
    """Parameters for a test: the cases of these kinds, or all of them."""
    if not _FILE.exists():
        reason = "the reference data are absent; set PREDLEARN_SHARED to their folder"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    listed = json.loads(_FILE.read_text())
    listed = listed["cases"] if isinstance(listed, dict) else listed
    return [pytest.param(c, id=c["id"]) for c in listed if not kinds or c["kind"] in kinds]


def data_of(case):
    """Features, target and weights."""
    table = pr.read_table(_FILE.parent / case["data"])
    weight = table[case["weights"]] if "weights" in case else None
    return table[case["features"]], table[case["target"]], weight


def new_data_of(case):
    return pd.DataFrame(case["new_data"])


def model_of(case, **changes):
    """The unfitted ERM that states the case's problem."""
    loss, hypothesis = dict(case["model"]["loss"]), dict(case["model"]["hypothesis"])
    loss_name = loss.pop("name").replace("multinomial", "logistic")
    name = hypothesis.pop("name").replace("cubic_smoothing_", "")
    if name == "polynomial":
        del hypothesis["intercept"]
    levels = {
        column: sorted(entry["levels"], key=lambda level: level != entry["reference"])
        for column, entry in case["categorical"].items()
    }
    penalty = {_PENALTIES[key]: value for key, value in case["model"]["penalty"].items()}
    arguments = {"standardize": False, "categorical": levels, **changes}
    return pr.ERM({name: hypothesis}, {loss_name: loss}, penalty, **arguments)


def fitted(case, **changes):
    return model_of(case, **changes).fit(*data_of(case))
