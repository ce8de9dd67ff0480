"""Under skewed noise, the squared loss finds the conditional mean and the absolute the median."""

import numpy as np
import pandas as pd
from gallery import conclude, panels

import predlearn as pr

world = pr.simulators.Sine(noise="exponential", scale=1.5)
X, y = world.sample(10_000)
grid = pd.DataFrame({"x0": np.linspace(-1, 1, 200)})
figure, ax = panels()
ax.scatter(X["x0"][:1500], y[:1500], 4, color="0.75", linewidths=0)
distances = []
for loss, target in (("squared", "mean"), ("absolute", "median")):
    fitted = pr.ERM({"spline": {"knots": 7}}, loss, penalty=None).fit(X, y).predict(grid)
    truth = world.bayes_rule(grid, loss)
    distances.append(np.sqrt(np.mean((fitted - truth) ** 2)))
    [line] = ax.plot(grid["x0"], fitted, label=f"{loss} loss")
    ax.plot(grid["x0"], truth, "--", color=line.get_color(), label=f"true {target}")
ax.set(xlabel="x", ylabel="y", ylim=(-2.7, 3))
ax.legend(loc="lower right", ncols=2)
gap = np.mean(world.bayes_rule(grid, "squared") - world.bayes_rule(grid, "absolute"))
claim = (
    f"the squared loss is {distances[0]:.3f} from the mean and the absolute loss "
    f"{distances[1]:.3f} from the median, which lie {gap:.3f} apart"
)
conclude(__file__, figure, claim, max(distances) < gap / 5)
