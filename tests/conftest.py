import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")

SHARED = Path(os.environ.get("PREDLEARN_SHARED", Path(__file__).parents[2] / "shared"))


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs on an NVIDIA GPU, or else on the stand-in")
    config.addinivalue_line("markers", "real_gpu(reason, count=1): needs what the stand-in lacks")


def pytest_runtest_setup(item):
    marker = item.get_closest_marker("real_gpu")
    if marker and torch.cuda.device_count() < marker.kwargs.get("count", 1):
        pytest.skip(f"needs real GPU hardware: {marker.args[0]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Without a GPU, the stand-in is in place for the body of each test marked ``cuda``."""
    if not item.get_closest_marker("cuda") or torch.cuda.is_available():
        return (yield)
    from stand_in_gpu import stand_in_gpu

    with stand_in_gpu():
        return (yield)


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "reference").is_dir():
        pytest.skip("the reference data are absent; set PREDLEARN_SHARED to their folder")
    return SHARED


@pytest.fixture
def run_cli(capsys):
    """Runs the command, checks its exit status, and gives what it printed."""
    from predlearn import cli

    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            cli.main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        return printed

    return command
