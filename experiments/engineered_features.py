"""On the concrete table, features from the trade take OLS most of the way to a network."""

import numpy as np
from gallery import conclude, panels

import predlearn as pr

X, y = pr.datasets.concrete()
terms = [
    *X.columns,
    *["log(age)", "log(age)^2", "water/cement", "water/(cement + blast_furnace_slag + fly_ash)"],
    *["sqrt(superplasticizer)", "fly_ash > 0", "blast_furnace_slag > 0"],
]
models = {
    "raw features": pr.OLS(),
    "engineered features": pr.ERM({"basis": {"terms": terms}}),
    "network": pr.ERM("resnet"),
}
# One mixture is tested at several ages, so its rows stay on one side of each split.
mixture = X.groupby([name for name in X.columns if name != "age"]).ngroup()
study = pr.compare(models, X, y, groups=mixture, folds=5, progress=False)
print(study.verdict)

figure, ax = panels()
by_fold = study.scores.pivot(index="fold", columns="model", values="rmse")[list(models)]
ax.plot(list(models), by_fold.T, "o-", color="0.7", linewidth=0.8, markersize=3)
ax.plot(list(models), by_fold.mean(), "o", markersize=9, label="mean of five folds (grey)")
ax.set(ylabel="RMSE on new mixtures (MPa)", xlim=(-0.4, 2.4), ylim=(0, 1.1 * np.max(by_fold)))
ax.legend()
raw, engineered, network = by_fold.mean()
claim = (
    f"RMSE is {raw:.2f} on raw features, {engineered:.2f} with seven more, and {network:.2f} for "
    "a network"
)
clear = study.test("engineered features", "raw features").p_holm < 0.05
conclude(__file__, figure, claim, clear and raw - engineered > (raw - network) / 2 > 0)
