"""Reading a folder of image files."""

import math
import os
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from predlearn import limits
from predlearn.data.images import as_bytes, check_image_shape, pixels_of
from predlearn.errors import DataWarning, InputError, check_integer

Size = tuple[int, int]

#: Without a ``size``, files are reduced until their longer side has at most this many pixels.
LONGEST_SIDE = 64
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
_SUFFIXES |= {".pbm", ".pgm", ".ppm"}
_ORIENTATION = 0x0112
_PILLOW_LIMIT = threading.Lock()


def read_images(
    folder: str | os.PathLike[str], size: int | Sequence[int] | None = None
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Read a folder of JPEG, PNG, BMP, GIF, TIFF, WebP or PPM files as upright RGB bytes.

    Grey images of more than 8 bits share one scale, which their darkest and brightest pixels set.

    Parameters
    ----------
    folder : str or path-like
        Is searched with its subfolders. An image's class is the name of its subfolder.
    size : int or (int, int), default=None
        The side, or ``(height, width)``, to which all images are resized. By default it is the
        commonest size, reduced to a longer side of at most 64 pixels.

    Returns
    -------
    images : ndarray of uint8, shape (n, 3, height, width)
        In the order of their paths.
    classes : ndarray of shape (n,), or None
        None unless every image lies in a subfolder.
    paths : list of str
        Each image's path within ``folder``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from PIL import Image
    >>> import predlearn as pr
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for colour in ("blue", "red"):
    ...         pathlib.Path(folder, colour).mkdir()
    ...         Image.new("RGB", (20, 10), colour).save(f"{folder}/{colour}/a.png")
    ...     images, classes, paths = pr.read_images(folder)
    >>> images.shape, classes.tolist(), paths
    ((2, 3, 10, 20), ['blue', 'red'], ['blue/a.png', 'red/a.png'])
    """
    root = Path(folder).expanduser()
    names = _image_files(root)
    shape = _commonest_size([root / name for name in names]) if size is None else _checked(size)
    check_image_shape((3, *shape))
    limits.check_entries(
        f"The images in {folder} would fill an array", len(names), 3 * math.prod(shape)
    )
    pixels = (_file_pixels(root / name) for name in names)
    images = as_bytes(pixels, (len(names), 3, *shape))
    loose = [name for name in names if len(name.parts) == 1]
    if 0 < len(loose) < len(names):
        warnings.warn(
            f"{root / loose[0]} is in no subfolder, so the images are read without classes.",
            DataWarning,
            stacklevel=2,
        )
    classes = None if loose else np.array([name.parts[0] for name in names], dtype=object)
    return images, classes, [name.as_posix() for name in names]


def _image_files(root: Path) -> list[Path]:
    if not root.is_dir():
        raise InputError(f"Cannot read images from {root}: there is no such folder.")
    files, visited = [], set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        # Links may lead in a circle.
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__MACOSX")))
        files += [Path(folder, name).relative_to(root) for name in names if name[0] != "."]
    images = sorted(file for file in files if file.suffix.lower() in _SUFFIXES)
    if not images:
        raise InputError(f"{root} holds no images ({', '.join(sorted(_SUFFIXES))}).")
    if others := sorted(f for f in files if f.suffix.lower() not in _SUFFIXES and f.parent.name):
        warnings.warn(
            f"{len(others)} file(s) are not named like images and are left out, such as "
            f"{root / others[0]}.",
            DataWarning,
            stacklevel=3,
        )
    return images


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    if not path.is_file():
        raise InputError(f"Cannot read the image {path}: it is not a regular file.")
    try:
        with _PILLOW_LIMIT:
            # Pillow's own limit would warn, or refuse, whatever ours is set to.
            theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            try:
                with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
                    subject = f"The image {path} has {image.width:,} x {image.height:,} pixels"
                    limits.check("MAX_IMAGE_PIXELS", image.width * image.height, subject)
                    yield image
            finally:
                Image.MAX_IMAGE_PIXELS = theirs
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"Cannot read the image {path}: {error}") from error


def _file_pixels(path: Path) -> np.ndarray:
    with _opened(path) as image:
        return pixels_of(image, f"The image {path}")


def _commonest_size(paths: list[Path]) -> Size:
    sizes: Counter[Size] = Counter()
    for path in paths[:: -(-len(paths) // 1000)]:
        with _opened(path) as image:
            # Pillow gives a TIFF's size upright already.
            turned = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
            sizes[image.size if turned else (image.height, image.width)] += 1
    height, width = sizes.most_common(1)[0][0]
    factor = min(1.0, LONGEST_SIDE / max(height, width))
    return max(1, round(height * factor)), max(1, round(width * factor))


def _checked(size: Any) -> Size:
    sides = list(size) if isinstance(size, list | tuple) else [size, size]
    if len(sides) != 2:
        raise InputError(f"size must be a side or (height, width), not {size!r}.")
    return check_integer("size", sides[0]), check_integer("size", sides[1])
