import os
import runpy
import shutil
from pathlib import Path

import pytest

from kestrelc.runtime.engines import openfhe_loads

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    """A copy of the examples, with their data."""
    folder = tmp_path_factory.mktemp("copy") / "examples"
    shutil.copytree(EXAMPLES, folder, ignore=shutil.ignore_patterns("data"))
    runpy.run_path(str(folder / "make_data.py"))["make_data"](folder)
    return folder


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_openfhe: runs only where OpenFHE's package loads")


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_openfhe") and not openfhe_loads():
        # CI sets this where the package must load, so that these tests cannot pass by skipping.
        if os.environ.get("KESTRELC_REQUIRE_OPENFHE"):
            pytest.fail("OpenFHE's package does not load")
        pytest.skip("OpenFHE's package does not load here")
