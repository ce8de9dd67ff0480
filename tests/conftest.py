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
    config.addinivalue_line("markers", "cuda: needs an NVIDIA GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "reference").is_dir():
        pytest.skip("the reference data are absent; set PREDLEARN_SHARED to their folder")
    return SHARED
