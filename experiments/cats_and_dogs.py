"""On CIFAR-10's cats and dogs, a small convolutional network beats logistic regression on pixels.

The images are not bundled. They are read from data/cats-dogs.tar.xz under PREDLEARN_SHARED, which
is ../shared by default; the archive holds cats-dogs/{train,test}/{cat,dog}/.
"""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

from gallery import HERE, conclude, panels

import predlearn as pr

shared = Path(os.environ.get("PREDLEARN_SHARED", HERE.parent.parent / "shared"))
archive = shared / "data" / "cats-dogs.tar.xz"
if not archive.is_file():
    print(f"skipped: there is no {archive}. PREDLEARN_SHARED names the folder that holds data/.")
    sys.exit(0)
with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as packed:
    packed.extractall(folder, filter="data")
    train, test = (pr.read_images(Path(folder, "cats-dogs", p))[:2] for p in ("train", "test"))

models = {
    "pixels": pr.ERM("linear", "logistic", {"ridge": 1.0}),
    "network": pr.ERM(
        {"conv_resnet": {"width": 16}}, "logistic", solver={"lightning": {"epochs": 8}}
    ),
}
study = pr.compare(models, *train, test=test, metric="error", progress=False)

figure, axes = panels(2)
accuracy = 1 - study.table["error"]
for ax, name in zip(axes, models, strict=True):
    pr.plots.confusion(study, name, ax=ax)
    ax.set(title=f"{name}: {accuracy[name]:.1%} right", ylabel="true")
lead = study.test("pixels", "network")
claim = (
    f"the network gets {accuracy['network']:.1%} of the test images right and the linear model "
    f"{accuracy['pixels']:.1%}; the 95% interval of its lead is "
    f"{lead.ci_low:.1%} to {lead.ci_high:.1%}"
)
conclude(__file__, figure, claim, lead.ci_low > 0.05)
