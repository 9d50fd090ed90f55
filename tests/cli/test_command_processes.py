"""What shows only when the command is a process: its streams, its signals and its start-up."""

import os
import pty
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import kestrelc
from tests.deploy.small_attention import ALLOWED, TOLERANCE, error_of, high_scores, sample, tree

COMMAND = [sys.executable, "-m", "kestrelc"]
# Signals itself when the last bytes of its first file have been written.
SIGNALLED = """
import os, sys
from kestrelc.cli import main
os.fsync = lambda descriptor: os.kill(os.getpid(), int(sys.argv[1]))
sys.exit(main(sys.argv[2:]))
"""


def process(line, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*COMMAND, *line.split()], text=True, check=False, **options)


def test_four_processes_and_a_server_without_the_secret(project, tmp_path):
    server = tmp_path / "server"
    server.mkdir()
    shutil.move("attn.kc", server)
    steps = [
        process("keygen attn.client.json -o keys/ --insecure"),
        process(
            "encrypt attn.client.json --key keys/secret.key --input x.npz -o request.ct"
            " --public keep --insecure"
        ),
    ]
    for name in ("keys/eval.keys", "request.ct"):
        shutil.move(name, server)
    steps += [
        process("eval attn.kc --key eval.keys request.ct -o reply.ct", cwd=server),
        process(
            "decrypt attn.client.json --key keys/secret.key ../server/reply.ct -o y.npz --insecure"
        ),
    ]
    assert [(step.returncode, "INSECURE" in step.stderr) for step in steps] == [(0, True)] * 4
    assert error_of(np.load("y.npz"), sample(0)) <= TOLERANCE


def test_several_requests_on_several_processes(cli, project):
    secret, _ = kestrelc.keygen("attn.client.json", "keys", insecure=True)
    kestrelc.encrypt("attn.client.json", secret, sample(0), "good.ct", **ALLOWED)
    kestrelc.encrypt("attn.client.json", secret, high_scores(), "high.ct", **ALLOWED)
    assert cli("eval attn.kc --key keys/eval.keys good.ct high.ct -o out --jobs 2").status == 0
    decrypt = "decrypt attn.client.json --key keys/secret.key out/{0}.ct -o out/{0}.npz --insecure"
    assert [cli(decrypt.format(name)).status for name in ("good", "high")] == [0, 3]
    assert error_of(np.load("out/good.npz"), sample(0)) <= TOLERANCE
    assert not (project / "out/high.npz").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has nameless files")
@pytest.mark.parametrize(
    ("sent", "line", "status"),
    [
        (signal.SIGKILL, "keygen attn.client.json -o keys/ --insecure", -signal.SIGKILL),
        (signal.SIGKILL, "attn.kdsl --insecure -o server/", -signal.SIGKILL),
        (signal.SIGINT, "run attn.kc --engine sim -o x.npz", 130),
    ],
)
def test_a_signal_leaves_no_file_and_no_traceback(sent, line, status, project):
    (project / "temporary").mkdir()
    before = tree(project)
    finished = subprocess.run(
        [sys.executable, "-c", SIGNALLED, str(int(sent)), *line.split()],
        env=os.environ | {"TMPDIR": str(project / "temporary")},
        # A shell ignores SIGINT on behalf of its background jobs.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        capture_output=True,
        check=False,
    )
    assert finished.returncode == status and b"Traceback" not in finished.stderr
    assert tree(project) == before


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    finished = process("--help", stdout=writer)
    os.close(writer)
    assert (finished.returncode, finished.stderr) == (141, "")


@pytest.mark.parametrize(
    ("thrown", "message"), [(MemoryError(), "out of memory"), (KeyError("x"), "internal error")]
)
def test_no_exception_shows_a_traceback(thrown, message, cli, monkeypatch):
    def throw(*_, **__):
        raise thrown

    monkeypatch.delenv("KESTRELC_TRACEBACK", raising=False)
    monkeypatch.setattr("kestrelc.program.loading.load", throw)
    status, _, err = cli("attn.kc")
    assert status == 1 and message in err


def test_progress_shows_on_a_terminal_only(cli):
    screen, terminal = pty.openpty()
    finished = process("attn.kc", stderr=terminal, env=os.environ | {"TERM": "xterm"})
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    piped = cli("attn.kc")
    assert b"compiling attn.kc" in shown and "compiling" not in piped.err
    assert finished.stdout == piped.out


def test_help_is_instant():
    """In processor time, which a busy machine does not stretch."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    assert "--calibrate" in process("--help").stdout
    assert sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before < 0.3


def test_outputs_do_not_depend_on_the_process(cli, project):
    cli("attn.kdsl --insecure -o attn.kc")
    before = tree(project)
    finished = process("attn.kdsl --insecure -o attn.kc", env=os.environ | {"PYTHONHASHSEED": "7"})
    assert finished.returncode == 0 and tree(project) == before
