"""Training steps per second of a ResNet, against plain Lightning with a ``DataLoader``.

    python benchmarks/steps.py [--device cuda] [--stacked 10]

Both sides train the same layers with AdamW on batches of 256 rows, and are timed over the whole
of ``fit``. The plain side gets whichever number of threads suits it better.
"""

import argparse
import logging
import warnings

import lightning
import torch
from timing import timed
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import predlearn as pr
from predlearn.estimator import Fit, fit_together

ROWS, FEATURES, BATCH = 10_240, 20, 256


class Plain(lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.first, self.head = nn.Linear(FEATURES, width), nn.Linear(width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(2)
        )

    def training_step(self, batch, _):
        h = self.first(batch[0])
        for block in self.blocks:
            h = h + block(h)
        return F.mse_loss(self.head(F.silu(h)).squeeze(1), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


def fit_plain(X, y, arguments, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    lightning.Trainer(
        max_epochs=arguments.epochs,
        accelerator=arguments.device,
        devices=1,
        **dict.fromkeys(quiet, False),
    ).fit(Plain(arguments.width), DataLoader(TensorDataset(X, y), BATCH, shuffle=True))
    torch.set_num_threads(before)


def fit_stacked(X, y, arguments, count):
    hypothesis = {
        "resnet": {"width": arguments.width, "depth": 2, "activation": "silu", "recipe": "plain"}
    }
    solver = {"lightning": {"epochs": arguments.epochs, "batch_size": BATCH}}
    models = [
        pr.ERM(hypothesis, solver=solver, device=arguments.device, random_state=seed)
        for seed in range(count)
    ]
    assert fit_together([Fit(model, X, y) for model in models]) == [None] * count
    assert all(m.result_.iterations == arguments.epochs * ROWS // BATCH for m in models)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=25)
    parser.add_argument("--stacked", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    X = torch.randn(ROWS, FEATURES, generator=torch.Generator().manual_seed(0))
    y = X[:, 0].sin() + X[:, 1] * X[:, 2]

    def rate(fit, setting):
        seconds = timed(lambda: fit(X, y, arguments, setting), torch.inf, 3)[1]
        return arguments.epochs * ROWS / BATCH / seconds

    plain = max(rate(fit_plain, threads) for threads in {1, torch.get_num_threads()})
    print(f"plain Lightning: {plain:8.0f} steps/s")
    for count in (1, arguments.stacked):
        ours = count * rate(fit_stacked, count)
        print(f"predlearn x {count:<3}: {ours:8.0f} steps/s of one network, {ours / plain:.1f}x")


if __name__ == "__main__":
    main()
