"""The user's own code for paper.yaml."""

from torch import Tensor, nn


class Gated(nn.Module):
    """One layer of gated linear units. ``inputs`` and ``outputs`` get the data's sizes."""

    def __init__(self, inputs: int, outputs: int, width: int = 32) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs, 2 * width)
        self.head = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(nn.functional.glu(self.hidden(x)))
