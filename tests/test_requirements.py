"""What pyproject.toml lets pip choose."""

from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.conftest import ROOT

tomllib = pytest.importorskip("tomllib")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
OURS = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["import"]


def admitted(requirements, name, **environment):
    versions = SpecifierSet()
    for requirement in map(Requirement, requirements):
        applies = not requirement.marker or requirement.marker.evaluate(environment)
        if requirement.name == name and applies:
            versions &= requirement.specifier
    return versions


@pytest.mark.parametrize(
    ("name", "system", "machine", "usable", "unusable"),
    [
        # pip would take a newer release, which it must build from source, over an older wheel.
        ("tenseal", "darwin", "x86_64", ["0.3.14", "0.3.15", "0.3.16"], ["0.3.17", "0.3.18"]),
        ("numba", "darwin", "x86_64", ["0.62.1"], ["0.63.0"]),
        # Some of its wheels that are named universal2 hold x86-64 code alone.
        ("tenseal", "darwin", "arm64", ["0.3.16", "0.3.18"], ["0.3.15"]),
        ("tenseal", "linux", "aarch64", ["0.3.18"], []),
        ("tenseal", "linux", "x86_64", ["0.3.14", "0.3.18"], []),
    ],
)
def test_releases_with_a_working_wheel_are_admitted(name, system, machine, usable, unusable):
    versions = admitted(OURS, name, sys_platform=system, platform_machine=machine)
    assert list(versions.filter(usable + unusable)) == usable


def test_the_oldest_torch_that_we_admit_suits_transformers():
    pytest.importorskip("transformers", reason="needs the import extra")
    (oldest,) = admitted(OURS, "torch")
    theirs = admitted(metadata.requires("transformers"), "torch", extra="torch")
    assert theirs and oldest.version in theirs
