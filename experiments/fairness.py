"""A penalty on the gap between two groups' predictions trades accuracy for parity."""

import numpy as np
import pandas as pd
from gallery import conclude, panels

import predlearn as pr

STRENGTHS = [0, 0.1, 0.3, 1, 3, 10, 100]


class Parity(pr.penalties.FunctionPenalty):
    def measure(self, predictor, batch):
        chance, north = predictor(batch.x).sigmoid(), batch.column("region") == "north"
        return (chance[north].mean() - chance[~north].mean()) ** 2


def sample(rows, seed):
    random = np.random.default_rng(seed)
    north, (skill, luck) = random.random(rows) < 0.5, random.normal(size=(2, rows))
    income = random.normal(size=rows) + 1.5 * north
    region = np.where(north, "north", "south")
    X = pd.DataFrame({"skill": skill, "income": income, "region": region})
    return X, skill + income + luck > 0.75


def judge(model, columns):
    hired = model.fit(X[columns], y).predict(X_new[columns])
    north = X_new["region"] == "north"
    return abs(hired[north].mean() - hired[~north].mean()), np.mean(hired == y_new)


(X, y), (X_new, y_new) = sample(4000, 0), sample(100_000, 1)
models = [pr.ERM("linear", "logistic", Parity(strength)) for strength in STRENGTHS]
gaps, accuracies = np.transpose([judge(model, list(X)) for model in models])
blind = judge(pr.ERM("linear", "logistic"), ["skill", "income"])

figure, ax = panels()
ax.plot(gaps, accuracies, "o-", label="the penalty, by strength")
for strength, *point in zip(STRENGTHS, gaps, accuracies, strict=True):
    ax.annotate(strength, point, (4, -11), textcoords="offset points", fontsize="small")
ax.plot(*blind, "x", markersize=10, label="no penalty, without the region column")
ax.set(xlabel="gap between the regions' shares of yes", ylabel="accuracy on new rows")
ax.margins(0.08)
ax.legend(loc="lower right", frameon=True)
claim = (
    f"the gap falls from {gaps[0]:.2f} to {gaps[-1]:.2f}, and accuracy from {accuracies[0]:.3f} to "
    f"{accuracies[-1]:.3f}; dropping the column leaves a gap of {blind[0]:.2f}"
)
traded = (np.diff(gaps) < 0).all() and accuracies[-1] < accuracies[0]
conclude(__file__, figure, claim, traded and gaps[-1] < 0.05 and blind[0] > 0.9 * gaps[0])
