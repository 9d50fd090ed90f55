"""Compiling the kernels, and keeping them."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.deploy.small_attention import SOURCE, tree


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is set the Linux way")
def test_kernels_are_compiled_once_and_kept_outside_the_install(tmp_path):
    install = tmp_path / "install"
    shutil.copytree(
        ROOT / "kestrelc", install / "kestrelc", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "attn.kdsl").write_text(SOURCE)
    settings = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": "", "CC": "false"}
    command = [sys.executable, "-B", "-m", "kestrelc", "run", tmp_path / "attn.kdsl", "--insecure"]

    def run():
        done = subprocess.run(
            command, cwd=install, env=os.environ | settings, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stderr.count("compiling the vector engine's kernels")

    before = tree(install)
    assert [run(), run()] == [1, 0]
    assert tree(install) == before
