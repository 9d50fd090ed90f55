"""A failure or a kill leaves the old file or the whole new one, and nothing else."""

import os
import stat
import subprocess
import sys

import pytest

from kestrelc.errors import KestrelError
from kestrelc.runtime.files import atomic
from kestrelc.runtime.files.atomic import all_or_nothing, replacing, write_files
from tests.deploy.small_attention import tree

KILLED_WHILE_WRITING = """
import os, signal, sys
from pathlib import Path
from kestrelc.runtime.files.atomic import all_or_nothing

with all_or_nothing() as drafts:
    with drafts.open(Path(sys.argv[1], "new/first")) as stream:
        stream.write(b"complete")
    with drafts.open(Path(sys.argv[1], "old")) as stream:
        stream.write(b"half")
        stream.flush()
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(params=["nameless drafts", "named drafts"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "named drafts":
        monkeypatch.setattr(atomic, "sys", type("OtherSystem", (), {"platform": "darwin"}))
    (tmp_path / "old").write_bytes(b"old")
    return tmp_path


def test_files_are_created_and_replaced(folder):
    write_files({folder / "old": b"1", folder / "new/file": b"2"})
    assert tree(folder) == {folder / "old": b"1", folder / "new": False, folder / "new/file": b"2"}


def test_an_interruption_changes_nothing(folder):
    before = tree(folder)
    with pytest.raises(KeyboardInterrupt), all_or_nothing() as drafts:
        for name in ("old", "new/file"):
            with drafts.open(folder / name) as stream:
                stream.write(b"new")
        raise KeyboardInterrupt
    assert tree(folder) == before


def test_one_bad_destination_stops_them_all(folder):
    before = tree(folder)
    with pytest.raises(KestrelError, match=r"cannot write .*inside"):
        write_files({folder / "new": b"1", folder / "old/inside": b"2"})
    assert tree(folder) == before


def test_a_file_that_appears_meanwhile_is_not_overwritten(folder):
    with (
        pytest.raises(KestrelError, match="exists"),
        all_or_nothing() as drafts,
        drafts.open(folder / "key", overwrite=False) as stream,
    ):
        stream.write(b"mine")
        (folder / "key").write_bytes(b"theirs")
    assert tree(folder) == {folder / "old": b"old", folder / "key": b"theirs"}


def test_a_private_file_is_private_from_the_start(folder):
    with all_or_nothing() as drafts, drafts.open(folder / "key", mode=0o600) as stream:
        assert stat.S_IMODE(os.fstat(stream.fileno()).st_mode) == 0o600


def test_a_link_is_written_through(folder):
    (folder / "link").symlink_to("old")
    write_files({folder / "link": b"new"})
    assert (folder / "link").is_symlink() and (folder / "old").read_bytes() == b"new"


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(KestrelError, match="not a regular file"), replacing(tmp_path / "pipe"):
        pass


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has nameless files")
def test_sigkill_leaves_nothing(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path], check=False)
    assert killed.returncode == -9
    assert tree(tmp_path) == {tmp_path / "old": b"old"}
