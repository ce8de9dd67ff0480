"""Images, from Pillow and from arrays, as one array (n, channels, height, width)."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn import functional as F

from predlearn import limits
from predlearn.errors import InputError

_CHANNELS = (1, 3, 4)
_LUMINANCE = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def check_image_shape(shape: Sequence[int]) -> None:
    """Refuse images (channels, height, width) that are too large to learn from."""
    subject = f"Images of shape {tuple(shape)} are too large, with {math.prod(shape):,} values each"
    limits.check("MAX_IMAGE_VALUES", math.prod(shape), f"{subject}; choose a smaller size")


def pixels_of(image: Image.Image, subject: str = "An image") -> np.ndarray:
    """An upright image (channels, h, w): bytes, or the numbers of a deeper grey one."""
    # Pillow's search for an orientation costs as much as decoding a small JPEG.
    if image.format != "JPEG" or "exif" in image.info or "xmp" in image.info:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip them at 255.
        if not np.isfinite(values := np.asarray(image)).all():
            raise InputError(f"{subject} holds NaN or infinity.")
        return values[None]
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode)).transpose(2, 0, 1)


def as_bytes(pictures: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The ``pictures`` as bytes of this ``shape`` (n, c, h, w).

    A file does not say how many of its 16 or 32 bits are used. All pictures of one type get one
    scale, so that they keep their relative brightness, and the array's dtype remembers it.
    """
    images = np.empty(shape, dtype=np.uint8)
    deep: dict[str, list[tuple[int, np.ndarray, float, float]]] = {}
    for place, pixels in enumerate(pictures):
        if pixels.dtype == np.uint8:
            images[place] = conform(pixels[None], shape[1:])[0]
        else:
            small = conform(pixels[None], (1, *shape[2:]))
            found = deep.setdefault(pixels.dtype.name, [])
            found.append((place, small, pixels.min(), pixels.max()))
    for kind, found in deep.items():
        places, smalls, lows, highs = zip(*found, strict=True)
        peak = max(float(max(highs)), -float(min(lows)))
        if kind.startswith("float"):
            white = 2.0 ** math.ceil(math.log2(max(peak, 1)))
        else:
            # Sensors have 8, 10, 12, 14 or 16 bits.
            white = 2.0 ** min(31, max(8, 2 * math.ceil(math.log2(peak + 1) / 2)))
        black = -white if min(lows) < 0 else 0.0
        for place, small in zip(places, smalls, strict=True):
            grey = ((small.astype(np.float64) - black) * 256 / (white - black)).clip(0, 255)
            images[place] = conform(grey.astype(np.uint8), shape[1:])[0]
    if len(deep) == 1:
        return images.view(np.dtype(np.uint8, metadata={"scale": [black, white]}))
    return images


def scale_of(images: np.ndarray) -> list[float] | None:
    """The values that became black and white, if ``images`` had more than 8 bits."""
    return images.dtype.metadata.get("scale") if images.dtype.metadata else None


def is_image_list(X: Any) -> bool:
    """Whether ``X`` is a list of Pillow images, or of arrays with more than one axis."""
    listed = isinstance(X, list | tuple) or (getattr(X, "dtype", None) == "O" and X.ndim == 1)
    first = next(iter(X), None) if listed else None
    return isinstance(first, Image.Image) or getattr(first, "ndim", 0) > 1


def stack_images(images: Any) -> np.ndarray:
    """One array for images of mixed sizes and colour modes, at their commonest size."""
    pillow = [isinstance(image, Image.Image) for image in images]
    arrays = [
        pixels_of(image)[None] if opened else as_images(np.asarray(image)[None])
        for image, opened in zip(images, pillow, strict=True)
    ]
    in_bytes = {opened or a.dtype == np.uint8 for a, opened in zip(arrays, pillow, strict=True)}
    if len(in_bytes) > 1:
        raise InputError("Some images are bytes and others are not; put them on one scale.")
    channels = {array.shape[1] for array in arrays}
    size = Counter(array.shape[2:] for array in arrays).most_common(1)[0][0]
    shape = (channels.pop() if len(channels) == 1 else 3, *size)
    if any(pillow):
        return as_bytes((array[0] for array in arrays), (len(arrays), *shape))
    return np.concatenate([conform(array, shape) for array in arrays])


def as_images(array: np.ndarray) -> np.ndarray:
    """Images (n, h, w), (n, c, h, w) or (n, h, w, c), with their channels first."""
    if array.ndim not in (3, 4) or 0 in array.shape[1:] or array.dtype.kind not in "biuf":
        raise InputError(
            f"Images must be numbers of shape (n, height, width) or (n, channels, height, width), "
            f"not {array.dtype} of shape {array.shape}."
        )
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        place = int(np.isfinite(array).reshape(len(array), -1).all(axis=1).argmin())
        raise InputError(f"The image at position {place} holds NaN or infinity.")
    if array.dtype not in (np.uint8, np.float32, np.float64):
        array = array.astype(np.float32)
    if array.ndim == 3:
        return array[:, None]
    last = array.shape[3] in _CHANNELS and array.shape[1] not in _CHANNELS
    return array.transpose(0, 3, 1, 2) if last else array


def conform(images: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """``images`` (n, c, h, w) with the channels, height and width of ``shape``."""
    if images.shape[1:] == tuple(shape):
        return images
    white = 255.0 if images.dtype == np.uint8 or images.max(initial=0) > 1 else 1.0
    values = _with_channels(images.astype(np.float32), shape[0], white)
    if values.shape[2:] != tuple(shape[1:]):
        tensor = torch.from_numpy(values)
        values = F.interpolate(tensor, tuple(shape[1:]), mode="bilinear", antialias=True).numpy()
    return values.round().astype(np.uint8) if images.dtype == np.uint8 else values


def _with_channels(values: np.ndarray, channels: int, white: float) -> np.ndarray:
    if values.shape[1] == channels:
        return values
    if values.shape[1] not in _CHANNELS or channels not in _CHANNELS:
        raise InputError(f"Images with {values.shape[1]} channels cannot be given {channels}.")
    if values.shape[1] == 4:
        opacity = values[:, 3:] / white
        values = values[:, :3] * opacity + white * (1 - opacity)
    colours = values.repeat(3 // values.shape[1], axis=1)
    if channels == 1:
        return np.einsum("nchw,c->nhw", colours, _LUMINANCE)[:, None]
    opaque = [np.full_like(colours[:, :1], white)] * (channels - 3)
    return np.concatenate([colours, *opaque], axis=1)
