"""With few rows the linear model wins, and with more the network overtakes it."""

import tempfile

from gallery import HERE, conclude, panels

from predlearn.cli import app
from predlearn.curves import load_curve

with tempfile.TemporaryDirectory() as folder:
    config = HERE.parent / "configs" / "crossover.yaml"
    app(["run", str(config), "--out", folder], standalone_mode=False)
    curve = load_curve(folder)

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
