import os

import pytest

from kestrelc.runtime.engines import default_engine


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_openfhe: runs only where OpenFHE's package loads")


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_openfhe") and default_engine() != "openfhe":
        # CI sets this where the package must load, so that these tests cannot pass by skipping.
        if os.environ.get("KESTRELC_REQUIRE_OPENFHE"):
            pytest.fail("OpenFHE's package does not load")
        pytest.skip("OpenFHE's package does not load here")
