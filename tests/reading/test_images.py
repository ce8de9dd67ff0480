"""Reading images, and fitting to them."""

import numpy as np
import pytest
import torch
from PIL import Image

import predlearn as pr

SMALL = {"conv_resnet": {"width": 4, "mixed_precision": False}}
BRIEF = {"lightning": {"epochs": 8, "batch_size": 16, "lr": 0.02}}


def stripes(count=64, seed=0):
    """Noisy images (n, 12, 12, 3) whose class is the direction of stripes at a random place."""
    random = np.random.default_rng(seed)
    images = random.integers(0, 60, (count, 12, 12, 3), dtype=np.uint8)
    labels = np.array(["across", "down"])[np.arange(count) % 2]
    for image, label in zip(images, labels, strict=True):
        (image if label == "across" else image.swapaxes(0, 1))[random.integers(3) :: 3] += 150
    return images, labels


def write(folder, name, image, **options):
    (folder / name).parent.mkdir(exist_ok=True, parents=True)
    image.save(folder / name, **options)


def test_sizes_and_colour_modes_may_be_mixed(tmp_path):
    colour = Image.new("RGB", (6, 4), (255, 0, 0))
    write(tmp_path, "a/colour.png", colour)
    write(tmp_path, "a/deep.png", Image.fromarray(np.full((4, 6), 0x8000, dtype=np.uint16)))
    write(tmp_path, "a/grey.BMP", Image.new("L", (30, 50), 70))
    write(tmp_path, "b/clear.png", Image.new("RGBA", (6, 4), (0, 0, 0, 0)))
    write(tmp_path, "b/more/palette.gif", colour.convert("P"))
    (tmp_path / "b" / ".DS_Store").write_text("")
    images, classes, names = pr.read_images(tmp_path)
    assert (images.shape, images.dtype) == ((5, 3, 4, 6), np.uint8)
    expected = [[255, 0, 0], [128] * 3, [70] * 3, [255] * 3, [255, 0, 0]]
    np.testing.assert_array_equal(images.mean((2, 3)), expected)
    assert (list(classes), names[-1]) == (list("aaabb"), "b/more/palette.gif")
    assert pr.read_images(tmp_path / "a", size=(2, 3))[0].shape == (3, 3, 2, 3)
    assert pr.read_images(tmp_path / "a")[1] is None


def test_a_photograph_is_turned_upright_and_reduced(tmp_path):
    pixels, exif = np.zeros((100, 200), dtype=np.uint8), Image.Exif()
    pixels[:, :100], exif[0x0112] = 255, 6
    write(tmp_path, "turned.jpg", Image.fromarray(pixels), exif=exif)
    [image] = pr.read_images(tmp_path)[0]
    assert image.shape == (3, 64, 32)
    assert image[:, :30].min() > 240 > 15 > image[:, 34:].max()


RAMP = np.arange(256).reshape(8, 32)


@pytest.mark.parametrize(
    "pixels",
    [
        (RAMP / 255).astype(np.float32),
        RAMP.astype(np.float32),
        (RAMP / 128 - 1).astype(np.float32),
        RAMP.astype(np.int32),
        (RAMP << 23).astype(np.int32),
        *((RAMP << shift).astype(np.uint16) for shift in (0, 2, 4, 6, 8)),
    ],
    ids=lambda pixels: f"{pixels.dtype} from {pixels.min():g} to {pixels.max():g}",
)
def test_a_deep_tiff_gives_its_picture(tmp_path, pixels):
    write(tmp_path, "ramp.tif", Image.fromarray(pixels))
    np.testing.assert_array_equal(pr.read_images(tmp_path)[0][0], [RAMP] * 3)


def test_deep_images_keep_their_brightness_within_a_folder_and_at_prediction(tmp_path):
    levels = np.arange(16, 4096, 320)
    for level in levels:
        image = Image.fromarray(np.full((2, 2), level, dtype=np.uint16))
        for folder in ["all", "dark"][: 1 + (level < 1000)]:
            write(tmp_path / folder, f"{level:04}.tif", image)
    pr.ERM(penalty={"ridge": 1e-9}).fit(pr.read_images(tmp_path / "all")[0], levels).save(
        tmp_path / "model"
    )
    model = pr.load(tmp_path / "model")
    for dark in (pr.read_images(tmp_path / "dark")[0], [Image.new("I;16", (2, 2), 16)]):
        np.testing.assert_allclose(model.predict(dark), levels[: len(dark)], atol=0.01)


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_a_tiff_is_turned_once(tmp_path, orientation, turns, compression):
    image = Image.fromarray(RAMP.astype(np.uint8))
    write(tmp_path, "turned.tif", image, tiffinfo={0x0112: orientation}, compression=compression)
    np.testing.assert_array_equal(pr.read_images(tmp_path)[0][0, 0], np.rot90(RAMP, turns))


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(pr.InputError, match="holds no images"):
        pr.read_images(tmp_path)
    write(tmp_path, "a/whole.png", Image.fromarray(stripes()[0][0]))
    (tmp_path / "a" / "notes.txt").write_text("")
    with pytest.warns(pr.DataWarning, match="notes.txt"):
        pr.read_images(tmp_path)
    (tmp_path / "a" / "notes.txt").unlink()
    for content in (b"", (tmp_path / "a" / "whole.png").read_bytes()[:-200]):
        (tmp_path / "a" / "broken.png").write_bytes(content)
        with pytest.raises(pr.InputError, match=r"broken\.png"):
            pr.read_images(tmp_path)


def test_the_network_learns_saves_and_takes_images_in_any_form(tmp_path):
    model = pr.ERM(SMALL, "logistic", solver=BRIEF).fit(*stripes())
    images, labels = stripes(seed=1)
    assert model.score(images, labels) > 0.95
    scores = model.decision_function(images)
    model.save(tmp_path / "net.safetensors")
    loaded = pr.load(tmp_path / "net.safetensors")
    channels_first = torch.from_numpy(images).permute(0, 3, 1, 2).float()
    for form in (images, channels_first, list(map(Image.fromarray, images)), images[:, :, ::-1]):
        np.testing.assert_allclose(loaded.decision_function(form), scores, atol=1e-4)
    others = [images[0, ..., 0], images[1].repeat(2, 0).repeat(2, 1), images[2]]
    assert list(loaded.predict(others)) == list(labels[:3])
    with pytest.warns(pr.DataWarning, match="same scale"):
        loaded.predict(images / 255)
    with pytest.raises(pr.InputError, match="fitted to images"):
        loaded.predict(images.reshape(64, -1))


def test_grey_images_of_odd_size_regress_in_any_units():
    level = np.linspace(0, 1, 64)
    images = level[:, None, None] + np.random.default_rng(0).normal(0, 0.1, (64, 5, 3))
    model = pr.ERM(SMALL, solver=BRIEF).fit(images, 1e6 * level)
    assert model.score(images, 1e6 * level) > 0.8


@pytest.mark.parametrize("hypothesis", ["linear", "kernel", "perceptron"])
def test_other_hypotheses_see_the_pixels_as_columns(hypothesis):
    images, labels = stripes()
    table = images.transpose(0, 3, 1, 2).reshape(64, -1)
    solver = BRIEF if hypothesis == "perceptron" else "auto"
    model = pr.ERM(hypothesis, "logistic", {"ridge": 0.1}, solver=solver)
    scores = [model.fit(X, labels).decision_function(X) for X in (images, table)]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_augmentation_gives_every_shift_and_mirror_image_and_nothing_else():
    image = torch.arange(100.0).view(1, 1, 10, 10)
    padded = torch.nn.functional.pad(image, [1] * 4, mode="reflect")[0, 0]
    crops = [padded[i : i + 10, j : j + 10] for i in range(3) for j in range(3)]
    for flip, expected in [(False, crops), (True, crops + [crop.flip(1) for crop in crops])]:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            drawn = pr.hypotheses.ConvResNet(flip=flip).augment(image.expand(400, 1, 10, 10))
        assert torch.equal(drawn[:, 0].unique(dim=0), torch.stack(expected).unique(dim=0))


def test_a_gap_in_an_image_is_named():
    images = np.ones((4, 5, 5))
    images[2, 1, 1] = np.nan
    with pytest.raises(pr.InputError, match="position 2"):
        pr.ERM("conv_resnet").fit(images, [1, 2, 3, 4])
