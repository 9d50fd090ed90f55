import shlex
import shutil
from collections import namedtuple

import numpy as np
import pytest

import kestrelc
from kestrelc.cli import main
from tests.deploy.small_attention import SOURCE, high_scores, sample, stack

Finished = namedtuple("Finished", "status out err")


@pytest.fixture(scope="session")
def project_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "attn.kdsl").write_text(SOURCE)
    np.savez(folder / "x.npz", **sample(0))
    np.savez(folder / "high.npz", **high_scores())
    np.savez(folder / "samples.npz", **stack([sample(0), high_scores(), sample(1)]))
    kestrelc.compile(folder / "attn.kdsl", insecure=True).save(folder / "attn.kc")
    return folder


@pytest.fixture
def project(project_files, tmp_path, monkeypatch):
    """The working folder, with a source, its compiled files and some inputs."""
    folder = shutil.copytree(project_files, tmp_path / "project")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def cli(project, capsys):
    """Runs a command line in this process."""

    def run(line):
        return Finished(main(shlex.split(line)), *capsys.readouterr())

    return run
