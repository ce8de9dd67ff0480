"""With few rows the linear model wins, and with more a plain network overtakes it."""

from gallery import HERE, conclude, panels

import predlearn as pr
from predlearn.studies.planning.yaml_text import read_yaml

config = read_yaml(HERE.parent / "configs" / "crossover.yaml")
data, seed = config["data"], config["seed"]
X, y = pr.simulators.resolve(data["simulator"]).sample(data["rows"], seed)
options = {"sizes": config["sizes"], "seed": seed, **config["split"]}
curve = pr.learning_curve(config["models"], X, y, **options)
print(curve)

found = curve.crossover("network", "linear")
figure, ax = panels()
curve.plot(ax)
ax.axvspan(found.low, min(found.high, max(curve.studies)), color="black", alpha=0.08, linewidth=0)
ax.axvline(found.rows, color="black", linewidth=1)
ax.set_title("Test rows (solid), training rows (dashed), and the crossover")
claim = (
    f"the network overtakes the linear model at about {found.rows:.0f} training rows "
    f"(95% interval {found.low:.0f} to {found.high:.0f})"
)
conclude(__file__, figure, claim, 0 < found.low < found.rows < found.high < max(curve.studies))
