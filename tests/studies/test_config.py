"""The config grammar, and the grids that it shares with Python."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import predlearn as pr
from predlearn.studies.planning import config, grids

BASE = "data: {path: t.csv, target: y}\nmodels: {a: {hypothesis: resnet}, b: {}}\n"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    file = tmp_path_factory.mktemp("configs") / "study.yaml"

    def load(text, *overrides):
        file.write_text(text, "utf-8", "replace")
        return config.load_config(file, overrides)

    load.folder = file.parent
    return load


def test_a_models_keys_are_the_arguments_of_erm():
    assert set(config.MODEL_KEYS) == set(pr.ERM().get_params())


def test_paths_are_relative_to_the_file_and_the_resolved_config_loads_again(load):
    resolved = load(BASE + "split: {test_path: ../test.csv}")
    assert Path(resolved["data"]["path"]) == load.folder / "t.csv"
    assert Path(resolved["split"]["test_path"]) == load.folder.parent / "test.csv"
    assert load(config.dump_config(resolved).decode()) == resolved


def test_yaml_is_read_as_typed(load):
    resolved = load("data: {path: t.csv, target: no}\nmodels: {on: {penalty: {ridge: 1e-3}}}")
    assert resolved["data"]["target"] == "no"
    assert resolved["models"] == {"on": {"penalty": {"ridge": 0.001}}}


def test_overrides_set_add_and_remove(load):
    changes = ["split.folds=10", "models.a.hypothesis.resnet.width=8", "models.b=null"]
    resolved = load(BASE, *changes, "models.c={loss: l1}")
    assert resolved["split"]["folds"] == 10
    assert resolved["models"] == {
        "a": {"hypothesis": {"resnet": {"width": 8}}},
        "c": {"loss": "l1"},
    }


def test_an_override_does_not_leak_through_an_alias(load):
    text = "data: {dataset: concrete}\nmodels: {a: &m {loss: l1}, b: *m}"
    assert load(text, "models.a.loss=l2")["models"]["b"] == {"loss": "l1"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (BASE + "splits: {}", [], "Did you mean 'split'"),
        (BASE, ["split.fold=3"], "Did you mean 'folds'"),
        (BASE, ["models.a.hypotesis=mlp"], "Did you mean 'hypothesis'"),
        (BASE, ["models.aa.loss=l1"], "Did you mean 'a'"),
        (BASE, ["split.folds"], "looks like"),
        (BASE, ["split.folds=1"], "at least 2"),
        (BASE, ["split.folds=3", "split.test_fraction=0.2"], "keep one"),
        (BASE, ["data={dataset: concret}"], "Did you mean 'concrete'"),
        (BASE, ["data.size=32"], "folder of images"),
        (BASE, ["data.target=null"], "needs a target"),
        (BASE, ["models.a.loss={tune: []}"], "one or more"),
        (BASE, ["models.a.loss={tune: [{sweep: [l1]}]}"], "inside a tune"),
        (BASE + 'slurm: {minutes: 5, partition: "a\\nrm x"}', [], "one word"),
        (BASE + "slurm: {cpus: 2}", [], "time limit"),
        (BASE + "seed: 1\nseed: 2", [], "line 4.*duplicate"),
        (BASE + "seed: [1", [], "not valid YAML"),
        (BASE + "seed: !!python/object/apply:os.getpid []", [], "not valid YAML"),
        (BOMB, [], "aliases"),
        ("data:\n\tpath: t.csv", [], "line 2.*spaces, not tabs"),
        (BASE, ["data.decimal=comma"], "decimal must be"),
        (BASE, ["data.types={a: txt}"], "Did you mean 'text'"),
        (BASE, ['data.path="a\\0"'], "cannot be the path"),
        ("a: &a [*a]", [], "aliases"),
        ("", [], "needs a 'data' section"),
        ("- 1", [], "key: value"),
    ],
)
def test_a_mistake_is_named(load, text, overrides, message):
    with pytest.raises(pr.InputError, match=message):
        load(text, *overrides)


KEYS = [*config.TOP_KEYS, *config.DATA_KEYS, *config.SPLIT_KEYS, "a", "loss", "tune", "sweep"]


@given(
    st.lists(st.sampled_from(KEYS), min_size=1, max_size=3), st.text("{}[]:, a1-&*!~", max_size=8)
)
def test_any_override_gives_a_config_or_the_librarys_error(load, keys, value):
    try:
        resolved = load(BASE, f"{'.'.join(keys)}={value}")
    except pr.InputError:
        return
    assert load(config.dump_config(resolved).decode()) == resolved


PIECES = [
    *KEYS,
    *"{}[],-?|>'\"\t#~",
    ": ",
    ": ",
    "\n",
    "\n  ",
    "&a ",
    "*a",
    "<<",
    "1",
    ".nan",
    "---",
]
PIECES += [
    "!!set ",
    "!!binary ",
    "!!omap ",
    "!!int ",
    "!!bool ",
    "!!timestamp ",
    "2020-13-01",
    "%YAML 1.3",
]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 2, -1, 0.5, "", ",", "~x", "a" * 300, "concrete", *KEYS]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
    ),
    max_leaves=5,
)


def loads_again_or_is_refused(load, text, *overrides):
    try:
        resolved = load(text, *overrides)
    except pr.InputError:
        return
    assert config.dump_config(load(config.dump_config(resolved).decode())) == config.dump_config(
        resolved
    )


@settings(max_examples=200)
@given(
    st.sampled_from(["", BASE, BASE + "metric: "]), st.lists(st.sampled_from(PIECES), max_size=8)
)
def test_any_text_gives_a_config_or_the_librarys_error(load, start, pieces):
    loads_again_or_is_refused(load, start + "".join(pieces))


PLACES = [*config.TOP_KEYS, *(f"data.{key}" for key in config.DATA_KEYS), "models.a.loss"]
PLACES += [f"split.{key}" for key in config.SPLIT_KEYS]


@settings(max_examples=150)
@given(st.sampled_from(PLACES), VALUES)
def test_any_value_of_any_key_gives_a_config_or_the_librarys_error(load, place, value):
    loads_again_or_is_refused(load, BASE, f"{place}={json.dumps(value)}")


def test_a_config_from_windows_or_a_web_page_is_the_same(load):
    text = BASE.replace("target: y", "target:\xa0Größe").replace("\n", "\r\n")
    expected = load(BASE.replace("target: y", "target: Größe"))
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        (load.folder / "saved.yaml").write_bytes(text.encode(encoding))
        assert config.load_config(load.folder / "saved.yaml") == expected


def test_grids_multiply_and_nest():
    polynomial = {"polynomial": {"degree": pr.tune(range(2, 4))}}
    found = grids.expand(
        {"hypothesis": pr.tune(["linear", polynomial]), "loss": pr.tune(["a", "b"])}, "tune"
    )
    assert [arguments["hypothesis"] for _, arguments in found[::2]] == [
        "linear",
        {"polynomial": {"degree": 2}},
        {"polynomial": {"degree": 3}},
    ]
    assert len({grids.caption(choices) for choices, _ in found}) == 6


def test_a_huge_grid_is_refused():
    with pytest.raises(pr.InputError, match="MAX_GRID"):
        grids.expand({key: pr.sweep(range(100)) for key in "abcdef"}, "sweep")
