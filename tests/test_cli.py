"""The ``predlearn`` command. Most tests call it in this process, as starting one takes seconds."""

import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import predlearn as pr
from predlearn import cli
from predlearn.cli import listing
from predlearn.reporting import report
from predlearn.studies.planning.config import load_config
from predlearn.studies.planning.contenders import enlist
from predlearn.studies.planning.sources import study_arguments

CONFIGS = Path(__file__).parents[1] / "configs"
COMMAND = [sys.executable, "-m", "predlearn"]
LOGISTIC = {"loss": "logistic", "penalty": {"ridge": 0.01}}


@pytest.fixture
def command(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "render", lambda study, *_: study.verdict)
    random = np.random.default_rng(0)
    x, site = random.normal(size=60), np.arange(60) % 10
    table = pd.DataFrame(
        {"x": x, "site": site, "code": np.tile(["01", "2", "b"], 20), "w": site + 1}
    )
    table["y"] = x + 0.1 * random.normal(size=60)
    table.to_csv("t.csv", index=False)
    table.assign(y=np.where(x > 0, "+1", "-1")).to_csv("signs.csv", index=False)
    write_config(data={"path": "t.csv", "target": "y"})
    return run_cli


def write_config(**sections):
    Path("s.yaml").write_text(json.dumps({"models": {"m": {}}, **sections}))


def test_the_demo_splits_its_table_in_blocks(tmp_path, capsys):
    short = ["split.folds=3", "split.repeats=1", "models.net.solver.lightning.epochs=2"]
    with pytest.raises(SystemExit, match="0"):
        cli.main(["run", str(CONFIGS / "concrete.yaml"), *short, "--out", str(tmp_path)])
    study = pr.load_study(tmp_path)
    assert study.verdict in capsys.readouterr().out
    assert "unbroken blocks" in study.plan.method
    assert "Residuals" in (tmp_path / "report.html").read_text()
    assert {path.stem for path in tmp_path.glob("models/*")} >= {"ols", "poly", "net"}
    assert load_config(tmp_path / "config.yaml") == load_config(CONFIGS / "concrete.yaml", short)


def test_the_classification_config_is_valid():
    config = load_config(CONFIGS / "penguins.yaml")
    contenders, classify = enlist(config["models"], config["seed"], weighted=False)
    assert classify and len(contenders) == 4


def test_help_and_config_errors_import_no_torch(command):
    script = (
        "import sys; from predlearn.cli import main\n"
        "for arguments in (['--help'], ['run', 's.yaml', 'split.fold=3']):\n"
        "    try: main(arguments)\n"
        "    except SystemExit as ending: print('status', ending.code)\n"
        "assert not {'torch', 'pandas', 'numpy'} & set(sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "status 0\nstatus 2" in done.stdout
    assert done.stderr.startswith("Error: Unknown key of split: 'fold'. Did you mean 'folds'?")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["models.m.loss=squard"], "Did you mean 'squared'"),
        (["models.m.hypothesis.polynomial.degre=2"], "Did you mean 'degree'"),
        (["data.target=yy"], "Did you mean 'y'"),
        (["data.path=absent.csv"], "Cannot read"),
        (["data.target=code"], "classification loss"),
        (["data.features=[x, y]"], "cannot be one of"),
        (["split.groups=sight"], "Did you mean 'site'"),
        (["--device", "tpu"], "device must be"),
    ],
)
def test_a_mistake_exits_with_2_before_anything_is_written(command, arguments, message):
    assert message in command("run", "s.yaml", *arguments, status=2).err
    assert not Path("runs").exists()


def test_columns_take_their_roles_and_are_no_features(command):
    command("run", "s.yaml", "split.groups=site", "data.weights=w", "data.drop=code", "--out", "o")
    table = pr.read_table("t.csv")
    expected = pr.compare({"m": pr.ERM()}, table[["x"]], table["y"], table["w"], table["site"])
    pd.testing.assert_frame_equal(pd.read_csv("o/scores.csv"), expected.scores)


@pytest.mark.parametrize("source", ["table", "images", "simulator"])
def test_independent_reaches_the_study_only_when_true(command, source):
    for name in ("pictures/a/1.png", "pictures/b/1.png"):
        Path(name).parent.mkdir(parents=True)
        Image.new("L", (2, 2)).save(name)
    data = {
        "table": {"path": "t.csv", "target": "y"},
        "images": {"path": "pictures"},
        "simulator": {"simulator": "linear", "rows": 20},
    }
    write_config(data=data[source])
    config = load_config(Path("s.yaml"), ["split.independent=true"])
    assert study_arguments(config, classify=source == "images")["independent"] is True
    assert load_config(Path("s.yaml"), ["split.independent=false"]) == load_config(Path("s.yaml"))
    assert "true or false" in command("run", "s.yaml", "split.independent=1", status=2).err


def test_independent_shuffles_copies_as_compare_does(command):
    table = pd.concat([pr.read_table("t.csv", features=["x", "y"])] * 2, ignore_index=True)
    table.to_csv("t.csv", index=False)
    command("run", "s.yaml", "split.independent=true", "--out", "o")
    expected = pr.compare({"m": pr.ERM()}, table[["x"]], table["y"], independent=True)
    pd.testing.assert_frame_equal(pd.read_csv("o/scores.csv"), expected.scores)


def test_a_test_file_is_read_with_the_training_types(command):
    rows = pr.read_table("t.csv").query("code == '01'")
    rows.to_csv("test.csv", index=False)
    refusal = command("run", "s.yaml", "split.test_path=test.csv", status=2).err
    assert "20 of the 20 test rows are training rows" in refusal
    rows.assign(x=rows["x"] + 0.01).to_csv("test.csv", index=False)
    printed = command("run", "s.yaml", "split.test_path=test.csv")
    assert "60 training and 20 test rows" in printed.out and not printed.err


def test_a_changed_config_gets_the_next_default_folder(command):
    for folds, folder in ((2, "s"), (3, "s-2"), (2, "s")):
        printed = command("run", "s.yaml", f"split.folds={folds}").out
        assert str(Path("runs", folder, "report.html")) in printed
    assert "another config" in command("run", "s.yaml", "--out", "runs/s", status=2).err


def test_a_run_resumes_in_its_default_folder_with_other_cluster_settings(command):
    command("run", "s.yaml")
    printed = command("run", "s.yaml", "slurm={minutes: 9, executor: local}").out
    assert str(Path("runs", "s", "report.html")) in printed


def test_a_failing_model_exits_with_1_after_the_rest_finish(command):
    printed = command("run", "s.yaml", "models.bad={categorical: [nowhere]}", status=1)
    assert "m beats baseline" in printed.out and "nowhere" in printed.err
    assert Path("runs/s/models/m.safetensors").exists()


def test_report_reopens_a_run(command):
    command("run", "s.yaml")
    Path("runs/s/report.html").unlink()
    assert "m beats baseline" in command("report", "runs/s").out
    assert Path("runs/s/report.html").exists()
    assert command("report", "runs/s", "--format", "latex").out.startswith(r"\begin{tabular}")


def test_predict_in_a_new_process_prints_only_the_predictions_and_needs_no_lightning(command):
    X, y = pr.read_table("t.csv", "y")
    model = pr.ERM({"resnet": {"width": 8}}, solver={"lightning": {"epochs": 2}}).fit(X, y)
    model.save("m.safetensors")
    new = X[X["code"] != "b"]
    new.assign(extra="text").iloc[:, ::-1].to_csv("new.csv", index=False)
    # A None in sys.modules makes an import fail.
    script = (
        "import sys; sys.modules.update(lightning=None, torchmetrics=None)\n"
        "from predlearn.cli import main; main(['predict', 'm.safetensors', 'new.csv'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    printed = pd.read_csv(io.BytesIO(done.stdout))
    assert list(printed) == ["prediction"]
    np.testing.assert_allclose(printed["prediction"], model.predict(new), rtol=1e-12)


def test_labels_keep_their_spelling_and_predict_replaces_only_predictions(command):
    write_config(data={"path": "signs.csv", "target": "y"}, models={"m": LOGISTIC})
    command("run", "s.yaml", "split.folds=2")
    predict = ["predict", "runs/s/models/m.safetensors", "signs.csv", "--out"]
    command(*predict, "p.csv", "--probabilities")
    assert list(pd.read_csv("p.csv")) == ["prediction", "probability_-1", "probability_+1"]
    command(*predict, "p.csv")
    assert set(Path("p.csv").read_text().split()) == {"prediction", "-1", "+1"}
    assert "one of the inputs" in command(*predict, "signs.csv", "--force", status=2).err
    assert "holds no predictions" in command(*predict, "t.csv", status=2).err


def test_folders_of_images(command):
    random = np.random.default_rng(0)
    for part, name, least in [
        (p, *kind) for p in ("a", "b") for kind in (("dark", 0), ("lit", 155))
    ]:
        Path(part, name).mkdir(parents=True)
        for index in range(5):
            pixels = random.integers(least, least + 100, (8, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(Path(part, name, f"{index}.png"))
    write_config(
        data={"path": "a", "size": [4, 6]}, split={"test_path": "b"}, models={"m": LOGISTIC}
    )
    assert "m beats baseline" in command("run", "s.yaml").out
    assert pr.load("runs/s/models/m.safetensors").image_size_ == (4, 6)
    printed = pd.read_csv(io.StringIO(command("predict", "runs/s/models/m.safetensors", "b").out))
    assert [Path(file).parent.name for file in printed["file"]] == list(printed["prediction"])


def test_list_shows_names_with_their_arguments(command):
    printed = command("list").out
    for entry in ("quantile(tau=0.5)", "absolute or l1", "resnet(", "lasso(", "newton", "penguins"):
        assert entry in printed
    mend = "Run: python -c 'from predlearn.cli.listing import write_listing; write_listing()'"
    assert printed.splitlines() == list(listing.current_lines()), mend


def test_list_and_report_import_no_torch(command):
    X, y = pr.simulators.Friedman().sample(150)
    models = {"ols": pr.OLS(), "spline": pr.ERM("spline", penalty={"ridge": 1e-3})}
    explain = {"model": "spline", "terms": 1}
    pr.compare(models, X, y, time=np.arange(150), folds=2, explain=explain, out="study")
    pr.compare_many({"ols": pr.OLS()}, {"a": (X, y), "b": (X, -y)}, folds=2, out="suite")
    script = (
        "import sys; sys.modules.update(torch=None, sklearn=None, numba=None)\n"
        "from predlearn.cli import app\n"
        "for arguments in (['list'], ['report', 'study'], ['report', 'suite']):\n"
        "    app(arguments, standalone_mode=False)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Report: ") == 2


def test_a_killed_run_resumes_without_refitting(command):
    arguments = ["run", "s.yaml", "split.repeats=6", "--out"]
    with subprocess.Popen([*COMMAND, *arguments, "killed"]) as process:
        while len(list(Path("killed/fits").glob("m.*"))) < 2:
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    assert not Path("killed/report.html").exists()
    finished = {path: path.stat().st_mtime_ns for path in Path("killed/fits").glob("*.safetensors")}
    command(*arguments, "killed")
    command(*arguments, "whole")
    assert Path("killed/scores.csv").read_bytes() == Path("whole/scores.csv").read_bytes()
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


def test_a_config_takes_an_offset_and_names_the_row_of_a_bad_target(command):
    rows = [f"{x},{x % 5 + 1},{x % 7}" for x in np.random.default_rng(0).permutation(40)]
    Path("c.csv").write_text("\n".join(["Claims", "", "x,years,n", *rows]))
    models = {"m": {"loss": "poisson", "offset": "log(years)"}}
    write_config(data={"path": "c.csv", "target": "n"}, models=models)
    assert "poisson_deviance" in command("run", "s.yaml", "--out", "o").out
    Path("new.csv").write_text("years,x\n1,3\n4,3\n")
    found = pd.read_csv(io.StringIO(command("predict", "o/models/m.safetensors", "new.csv").out))
    assert found["prediction"][1] == pytest.approx(4 * found["prediction"][0])
    assert "data.features" in command("run", "s.yaml", "data.features=x", status=2).err
    Path("c.csv").write_text("\n".join(["Claims", "", "x,years,n", *rows, "41,1,-3"]))
    assert "'n' has -3 in row 44 of " in command("run", "s.yaml", status=2).err


def test_a_config_takes_several_labels_or_class_weights(command):
    table = pd.read_csv("signs.csv", dtype={"y": str})
    table.assign(late=np.where(table["site"] > 6, "yes", "no")).to_csv("two.csv", index=False)
    data = {"path": "two.csv", "target": ["y", "late"], "features": ["x", "w"]}
    write_config(data=data, split={"folds": 2}, models={"m": LOGISTIC})
    command("run", "s.yaml", "--out", "o")
    printed = command("predict", "o/models/m.safetensors", "two.csv", "--probabilities").out
    found = pd.read_csv(io.StringIO(printed), dtype={"prediction_y": str})
    assert list(found) == ["prediction_y", "prediction_late", "probability_y", "probability_late"]
    assert ((found["probability_y"] > 0.5) == (found["prediction_y"] == "+1")).all()
    assert ((found["prediction_late"] == "yes") == (table["site"] > 6)).mean() > 0.9
    assert "no target column 'lat'" in command("run", "s.yaml", "data.target=[y,lat]", status=2).err
    command("run", "s.yaml", "data.target=[late]", "models.m.class_weight={yes: 9}", "--out", "p")
    assert pr.load_study("p").models["m"].class_weight == {"yes": 9}


@pytest.mark.parametrize(
    ("loss", "target", "columns"),
    [
        ("squared", "y", ["prediction", "low", "high"]),
        ("gaussian", "y", ["prediction", "sd", "low", "high"]),
        (
            {"quantile": {"tau": [0.1, 0.9]}},
            "y",
            ["prediction_q0.1", "prediction_q0.9", "low", "high"],
        ),
        (
            "squared",
            ["y", "w"],
            ["prediction_y", "prediction_w", "low_y", "low_w", "high_y", "high_w"],
        ),
    ],
)
def test_predict_names_a_column_for_each_output(command, loss, target, columns):
    X, y = pr.read_table("t.csv", target, features=["x"])
    model = pr.ERM(loss=loss).fit(X[:30], y[:30]).calibrate(X[30:], y[30:])
    model.save("m.safetensors")
    for _ in range(2):
        command("predict", "m.safetensors", "t.csv", "--interval", 0.8, "--out", "p.csv")
    found, ends = pd.read_csv("p.csv"), model.predict_interval(X, 0.8)
    assert list(found) == columns
    np.testing.assert_allclose(found.filter(like="prediction").squeeze(), model.predict(X))
    np.testing.assert_allclose(found.filter(like="high").squeeze(), ends[..., 1])
