"""The residual network of predlearn's ``resnet``, under skorch and under plain Lightning."""

import lightning
import numpy as np
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS, BATCH, RATE = 200, 128, 3e-3


class Residual(nn.Module):
    """Two residual blocks."""

    def __init__(self, features, width=64, outputs=1):
        super().__init__()
        self.first, self.last = nn.Linear(features, width), nn.Linear(width, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(2)
        )

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.last(nn.functional.silu(x)).squeeze(1)


def skorch_network(features, epochs=EPOCHS):
    """AdamW at a falling rate on standardized rows."""
    from skorch import NeuralNetRegressor
    from skorch.callbacks import LRScheduler

    falling = LRScheduler(
        torch.optim.lr_scheduler.LinearLR, start_factor=1.0, end_factor=0.0, total_iters=EPOCHS
    )
    network = NeuralNetRegressor(
        Residual(features),
        optimizer=torch.optim.AdamW,
        optimizer__weight_decay=0.0,
        lr=RATE,
        batch_size=BATCH,
        max_epochs=epochs,
        iterator_train__shuffle=True,
        train_split=None,
        callbacks=[falling],
        verbose=0,
    )
    return TransformedTargetRegressor(
        make_pipeline(StandardScaler(), FunctionTransformer(np.float32), network),
        transformer=StandardScaler(),
    )


class Plain(lightning.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def training_step(self, batch, _):
        return nn.functional.mse_loss(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


def plain_lightning(X, y, width, epochs, batch_size, device):
    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    trainer = lightning.Trainer(
        max_epochs=epochs, accelerator=device, devices=1, **dict.fromkeys(quiet, False)
    )
    loader = DataLoader(TensorDataset(X, y), batch_size, shuffle=True)
    trainer.fit(Plain(Residual(X.shape[1], width)), loader)
