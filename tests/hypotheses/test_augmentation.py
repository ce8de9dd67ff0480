"""A default augmentation is used only where it keeps the target."""

import tarfile

import numpy as np
import pytest
import torch

import predlearn as pr

NARROW = {"width": 4, "mixed_precision": False}


def fitted(X, y, loss="logistic", epochs=1, groups=None, **arguments):
    solver = {"lightning": {"epochs": epochs}}
    model = pr.ERM({"conv_resnet": NARROW | arguments}, loss, solver=solver)
    return model.fit(X, y, groups=groups)


def bars(columns, seed=0):
    images = 0.3 * np.random.default_rng(seed).normal(size=(len(columns), 12, 12))
    images[np.arange(len(columns)), :, columns] += 1
    return images


SIDE = np.arange(120) % 2


def test_bars_on_the_left_and_right_are_learned_and_saved(tmp_path):
    model = fitted(bars(2 + 7 * SIDE), SIDE, epochs=15)
    assert model.score(bars(2 + 7 * SIDE, seed=1), SIDE) > 0.95
    assert [note.split(":")[0] for note in model.result_.notes] == [
        "Mirroring is off",
        "Shifting is on",
    ]
    model.save(tmp_path / "model")
    assert pr.load(tmp_path / "model").score(bars(2 + 7 * SIDE, seed=1), SIDE) > 0.95


@pytest.mark.parametrize(
    ("loss", "rows"), [("logistic", 5 + SIDE), ("squared", 2 + np.arange(120) % 8)]
)
def test_a_target_that_is_a_height_is_mirrored_but_not_shifted(loss, rows):
    module = fitted(bars(rows).transpose(0, 2, 1), rows, loss).module_
    assert (module.flip, module.shift) == (True, 0)


def test_two_classes_of_five_that_mirror_each_other_anywhere_are_not_mirrored():
    random, labels = np.random.default_rng(0), np.arange(200) % 5
    shapes = [np.eye(5), np.eye(5)[::-1], *(np.full((5, 5), value) for value in (1, 2, 3))]
    images = 0.2 * random.normal(size=(200, 16, 16))
    for image, label, (i, j) in zip(images, labels, random.integers(0, 11, (200, 2)), strict=True):
        image[i : i + 5, j : j + 5] += shapes[label]
    assert fitted(images, labels).module_.flip is False


def test_photographs_keep_their_augmentation(shared, tmp_path):
    with tarfile.open(shared / "data" / "cats-dogs.tar.xz") as archive:
        files = [member for member in archive if member.isfile() and "/test/" in member.name]
        archive.extractall(tmp_path, files[::8], filter="data")
    module = fitted(*pr.read_images(tmp_path / "cats-dogs" / "test")[:2]).module_
    assert (module.flip, module.shift) == (True, 0.125)


def test_what_the_user_asks_for_is_obeyed():
    model = fitted(bars(5 + SIDE), SIDE, flip=True, shift=0.25)
    assert (model.module_.flip, model.module_.shift, model.result_.notes) == (True, 0.25, [])


def test_too_few_groups_show_nothing():
    model = fitted(bars(2 + 7 * SIDE).transpose(0, 2, 1), SIDE, groups=np.arange(120) // 40)
    assert (model.module_.flip, model.module_.shift) == (False, 0)
    assert "too few" in model.result_.notes[0]


def test_the_check_is_seeded_and_leaves_the_generator_alone():
    state = torch.get_rng_state()
    first, second = (fitted(bars(5 + SIDE), SIDE).decision_function(bars(SIDE)) for _ in range(2))
    assert np.array_equal(first, second)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("axes", "flip"), [((0, 1, 2), False), ((0, 2, 1), True)])
def test_a_lightning_module_makes_the_same_check(axes, flip):
    images = torch.tensor(bars(2 + 7 * SIDE).transpose(axes)).unsqueeze(1)
    module = pr.ERMModule({"conv_resnet": NARROW}, "logistic").build(images, torch.tensor(SIDE))
    assert module.hypothesis.flip is flip
