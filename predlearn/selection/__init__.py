"""Which columns matter. A categorical column is always kept or dropped whole.

Every function takes ``X`` (n, d) and ``y`` (n,), and any weights, groups or times as (n,).
"""

from predlearn.selection.candidates import Selection
from predlearn.selection.importance import permutation_importance
from predlearn.selection.paths import LassoPath, lasso, lasso_path, stability
from predlearn.selection.splitting import split_inference
from predlearn.selection.stepwise import forward

__all__ = [
    "LassoPath",
    "Selection",
    "forward",
    "lasso",
    "lasso_path",
    "permutation_importance",
    "split_inference",
    "stability",
]
