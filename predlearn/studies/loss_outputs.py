"""What a loss with several scores predicts."""

import torch

from predlearn import losses


def output_names(loss: losses.Loss, targets: int) -> list[str] | None:
    """The columns that ``loss`` predicts, unless there is one for each target."""
    if loss.classifies or loss.outputs == 1:
        return None
    width = loss.inverse_link(torch.zeros(1, loss.outputs, dtype=torch.float64)).numel()
    if width == targets:
        return None
    taus = (losses.FAMILY.describe(loss) or {}).get("quantile", {}).get("tau")
    return [f"q{tau}" for tau in taus] if taus else [str(place) for place in range(width)]


def predicts_sd(loss: losses.Loss) -> bool:
    """Whether the second score of ``loss`` is the logarithm of a standard deviation."""
    return "gaussian" in (losses.FAMILY.describe(loss) or {})
