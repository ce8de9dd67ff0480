"""Reading a folder of image files."""

import io
import math
import os
import stat
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from predlearn import limits
from predlearn.data.images import as_bytes, check_image_shape, pixels_of
from predlearn.errors import DataWarning, InputError, check_integer
from predlearn.reading.threads import in_threads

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
    paths = [os.sep.join([str(root), *name]) for name in names]
    with _without_pillow_limit():
        shape = _commonest_size(paths) if size is None else _checked(size)
        check_image_shape((3, *shape))
        subject = f"The images in {folder} would fill an array"
        limits.check_entries(subject, len(names), 3 * math.prod(shape))
        images = as_bytes(_pixels_in_order(paths), (len(names), 3, *shape))
    loose = [name for name in names if len(name) == 1]
    if 0 < len(loose) < len(names):
        warnings.warn(
            f"{root / loose[0][0]} is in no subfolder, so the images are read without classes.",
            DataWarning,
            stacklevel=2,
        )
    classes = None if loose else np.array([name[0] for name in names], dtype=object)
    return images, classes, ["/".join(name) for name in names]


def _image_files(root: Path) -> list[tuple[str, ...]]:
    """The parts of each image's path within ``root``."""
    if not root.is_dir():
        raise InputError(f"Cannot read images from {root}: there is no such folder.")
    images, others, visited = [], [], set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        # Links may lead in a circle.
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__MACOSX")))
        within = Path(folder).relative_to(root).parts
        for name in (name for name in names if name[0] != "."):
            if name[name.rfind(".") :].lower() in _SUFFIXES:
                images.append((*within, name))
            elif within:
                others.append((*within, name))
    if not images:
        raise InputError(f"{root} holds no images ({', '.join(sorted(_SUFFIXES))}).")
    if others:
        warnings.warn(
            f"{len(others)} file(s) are not named like images and are left out, such as "
            f"{root.joinpath(*min(others))}.",
            DataWarning,
            stacklevel=3,
        )
    return sorted(images)


@contextmanager
def _without_pillow_limit() -> Iterator[None]:
    """Pillow's own limit would warn, or refuse, whatever ours is set to."""
    with _PILLOW_LIMIT:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def _stream(path: str) -> BinaryIO:
    """A small file is read at once, as each call to the system passes Python's lock on."""
    if not stat.S_ISREG((found := os.stat(path)).st_mode):
        raise OSError("it is not a regular file.")
    if found.st_size > 2**16:
        return open(path, "rb")
    with open(path, "rb", buffering=0) as file:
        return io.BytesIO(file.read(found.st_size))


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with _stream(path) as file, Image.open(file, formats=_FORMATS) as image:
            width, height = image.size
            subject = f"The image {path} has {width:,} x {height:,} pixels"
            limits.check("MAX_IMAGE_PIXELS", width * height, subject)
            yield image
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"Cannot read the image {path}: its format is not known.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"Cannot read the image {path}: {error}") from error


def _pixels_in_order(paths: list[str]) -> Iterator[np.ndarray]:
    """Each thread decodes a run of files, so short that few large pictures are held at once."""
    yield (first := _file_pixels(paths[0]))
    run = min(32, max(1, 2**22 // first.size))
    runs = [paths[start : start + run] for start in range(1, len(paths), run)]
    for start in range(0, len(runs), 8):
        work = runs[start : start + 8]
        for pictures in in_threads(lambda own: [*map(_file_pixels, own)], work, 2 * first.size):
            yield from pictures


def _file_pixels(path: str) -> np.ndarray:
    with _opened(path) as image:
        return pixels_of(image, f"The image {path}")


def _commonest_size(paths: list[str]) -> Size:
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
