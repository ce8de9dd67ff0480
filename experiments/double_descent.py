"""The test error falls, peaks where the model can just fit its training rows, and falls again."""

import tempfile

import numpy as np
from gallery import HERE, conclude, panels

import predlearn as pr
from predlearn.cli import app

with tempfile.TemporaryDirectory() as folder:
    config = HERE.parent / "configs" / "double-descent.yaml"
    app(["run", str(config), "--out", folder], standalone_mode=False)
    study = pr.load_study(folder)

names, rows = study.plan.models[:-1], study.plan.train_sizes[0]
test = study.table.loc[names, "rmse"].to_numpy()
first_fits = [study.records_of(name)[0] for name in names]
sizes, peak = [fit.result["parameters"] for fit in first_fits], int(test.argmax())
valley = int(test[:peak].argmin())
figure, ax = panels()
pr.plots.sweep(study, "features", x="parameters", ax=ax)
ax.axvline(rows, color="black", linestyle=":", linewidth=1)
# The whole peak would flatten both descents.
ax.set(yscale="linear", ylim=(-0.1, 5), title=f"Random ReLU features on {rows} training rows")
ax.text(1.4 * rows, 4.6, f"peak: {test[peak]:.0f}")
claim = (
    f"the rmse falls from {test[0]:.2f} to {test[valley]:.2f} at {sizes[valley]} parameters, peaks "
    f"at {test[peak]:.0f} with {sizes[peak]}, and falls to {test[-1]:.2f} with {sizes[-1]}"
)
descends_twice = test[valley] < 0.8 * test[0] and test[peak] > 3 * max(test[valley], test[-1])
interpolates = np.max([fit.train for fit in first_fits[peak:]]) < 1e-6
conclude(__file__, figure, claim, descends_twice and interpolates and sizes[peak] == rows)
