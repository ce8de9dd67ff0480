"""The encoder for images, whose features are their pixels."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from predlearn.data.encoding import Encoder
from predlearn.data.features import Feature, Features
from predlearn.data.images import check_image_shape, conform, scale_of
from predlearn.data.inputs import Table, view_as_tensor
from predlearn.data.sparse_encoding import SparseEncoder
from predlearn.errors import DataWarning, InputError

_BLOCK_ENTRIES = 2**22


@dataclass
class ImageEncoder(Encoder):
    """Gives images the ``shape`` (channels, height, width) of the training images."""

    shape: tuple[int, ...] = ()
    #: The largest training value, which shows whether white is 1 or 255.
    brightest: float = 0.0
    #: The values that became black and white, if the training files had more than 8 bits.
    scale: list[float] | None = None

    def __post_init__(self) -> None:
        check_image_shape(self.shape)

    @classmethod
    def of(
        cls, images: np.ndarray, weight: Tensor, standardize: bool
    ) -> tuple["ImageEncoder", Features]:
        """The encoder for these training images. They keep their type: bytes stay bytes."""
        encoder = cls(shape=images.shape[1:], brightest=float(images.max()), scale=scale_of(images))
        x = view_as_tensor(np.ascontiguousarray(images))
        origin, rows = x[0].flatten().double(), max(1, _BLOCK_ENTRIES // x[0].numel())
        mean, square = torch.zeros_like(origin), torch.zeros_like(origin)
        for block, share in zip(x.split(rows), weight.split(rows), strict=True):
            # About one of the images, a constant pixel has a deviation of exactly 0.
            shifted = block.flatten(1) - origin
            mean += share @ shifted
            square += share @ shifted.square_()
        deviation = (square - mean.square()).clamp_min(0).sqrt()
        columns = encoder.features()
        return encoder, Features(x, weight, columns, origin + mean, deviation, standardize)

    def transform(self, table: Table) -> Tensor:
        if not isinstance(table, np.ndarray) or table.ndim != 4:
            raise InputError(
                f"This model was fitted to images of shape {self.shape}, but X has the shape "
                f"{table.shape}. For one image, pass [image]."
            )
        ours, theirs = self.scale, scale_of(table)
        # Fractions of 1 and counts have no common unit, so each stays the picture that it is.
        if ours and theirs and ours != theirs and (ours[1] == 1) == (theirs[1] == 1):
            # A darker or brighter set of files was given another scale than training had.
            values = theirs[0] + table.astype(np.float32) * ((theirs[1] - theirs[0]) / 256)
            table = np.floor((values - ours[0]) * (256 / (ours[1] - ours[0])))
            return view_as_tensor(np.ascontiguousarray(conform(table, self.shape)))
        brightest = float(table.max(initial=0))
        in_units = table.dtype != np.uint8 and 0 < brightest <= 1 and self.brightest > 100
        if in_units or (self.brightest <= 1 and brightest > 100):
            warnings.warn(
                f"The training images reached the value {self.brightest:g}, and these reach "
                f"{brightest:g}. Put them on the same scale.",
                DataWarning,
                stacklevel=4,
            )
        return view_as_tensor(np.ascontiguousarray(conform(table, self.shape)))

    @cached_property
    def names(self) -> list[str]:
        return [f"pixel{index}" for index in range(math.prod(self.shape))]

    def features(self) -> list[Feature]:
        return [Feature(name, name) for name in self.names]

    def to_json(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "brightest": self.brightest, "scale": self.scale}


def encoder_from_json(stored: dict[str, Any]) -> Encoder:
    """The encoder, for a table or for images, that wrote ``stored``."""
    if "width" in stored:
        return SparseEncoder(**stored)
    if "shape" not in stored:
        return Encoder.from_json(stored)
    # Format 1 took all 16 bits to be in use.
    scale = stored.get("scale", [0.0, 65536.0])
    return ImageEncoder(shape=tuple(stored["shape"]), brightest=stored["brightest"], scale=scale)
