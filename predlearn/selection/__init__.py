"""Which columns matter: the lasso, stepwise and stability selection, and permutation importance.

A categorical column is always kept or dropped whole; the lasso becomes a group lasso for that.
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
