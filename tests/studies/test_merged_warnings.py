"""What many fits say about unseen levels is said once."""

import numpy as np
import pandas as pd

import predlearn as pr
from predlearn.studies.judging import notices


def test_unseen_levels_take_one_line_and_hide_no_other_warning():
    random = np.random.default_rng(0)
    X = pd.DataFrame({name: random.choice(list("abc"), 90) for name in ("it's", "shop")})
    X.loc[:5, "it's"] = [f"rare'. {n}" for n in range(6)]
    X.loc[7, "shop"] = "new"
    models = {"ridge": pr.ERM(penalty={"ridge": 0.1}), "flat": pr.ERM(penalty={"lasso": 100})}
    study = pr.compare(models, X, random.normal(size=90), folds=3, independent=True)
    [line] = [line for line in study.warnings if "did not see" in line]
    assert "'new' in column 'shop'" in line and 'in column "it\'s"' in line
    assert "flat (3 of 3 fits): It predicts one constant value." in study.warnings


def test_the_rest_of_a_note_is_kept():
    note = (
        "Column 'a' has levels that training did not see: 'x', 'y'. They get the column's average "
        "effect. In column 'a', 'B' counts as 'b'."
    )
    assert notices.without_unseen_levels([note]) == ["In column 'a', 'B' counts as 'b'."]
    many = [note.replace("'a'", repr(name)) for name in "abcdefg"]
    assert "2 more column(s)" in notices.unseen_levels(many)[0]
