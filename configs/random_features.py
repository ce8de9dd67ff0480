"""A hypothesis for double-descent.yaml."""

import torch

import predlearn as pr


class RandomFeatures(pr.hypotheses.FeatureMap):
    """A hidden layer of ReLUs that stays as it was drawn, for features between 0 and 1."""

    has_coefficients = False

    def __init__(self, width=100):
        super().__init__()
        self.width = width

    def expand(self, x):
        random = torch.Generator().manual_seed(0)
        weight = torch.randn(self.width, x.shape[1], generator=random, dtype=x.dtype)
        # Each unit bends at a point among the rows, so none is zero on all of them.
        bend = 0.25 + 0.5 * torch.rand(weight.shape, generator=random, dtype=x.dtype)
        return (x @ weight.T.to(x.device) - (weight * bend).sum(1).to(x.device)).relu()
