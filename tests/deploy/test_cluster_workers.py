"""A Dask worker as Dask starts it: the cores that it uses, and what a caller leaves on it."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import kestrelc

distributed = pytest.importorskip("distributed")
CPU_COUNT = pytest.importorskip("dask.system").CPU_COUNT
# Signals itself when its first reply arrives.
SIGNALLED = """
import os, sys
from kestrelc.cli import main
from kestrelc.runtime.parties import cluster

def first_reply(*arguments, usual=cluster.replies_in_order):
    for reply in usual(*arguments):
        os.kill(os.getpid(), int(sys.argv[1]))
        yield reply

cluster.replies_in_order = first_reply
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def observer(tmp_path_factory):
    with (
        # A nanny sets its worker's variables in this process too.
        pytest.MonkeyPatch.context() as patch,
        distributed.LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            threads_per_worker=1,
            local_directory=tmp_path_factory.mktemp("worker"),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        patch.setenv("OMP_NUM_THREADS", "1")
        cluster.scale(1)
        client.wait_for_workers(1)
        yield client


def threads_in_use(dask_worker):
    (plugin,) = (x for x in dask_worker.plugins.values() if hasattr(x, "respond"))
    service = plugin.respond._loaded[0]
    if hasattr(service, "circuit"):
        return len(service.circuit._playback._desks)
    return service.engine.workers


def leftovers(dask_worker):
    files = [path.name for path in Path(dask_worker.local_directory).iterdir()]
    return [name for name in (*files, *dask_worker.plugins) if name.startswith("kestrelc")]


@pytest.mark.skipif(CPU_COUNT < 2, reason="there is only one core")
def test_a_lone_worker_uses_several_cores(deployed, observer):
    server = kestrelc.Server(deployed.program, deployed.keys)
    replies = server.evaluate_many([deployed.request], scheduler=observer.scheduler.address)
    next(replies)
    (threads,) = observer.run(threads_in_use).values()
    replies.close()
    assert (threads > 1) == (deployed.engine != "seal")


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_killed_caller_leaves_nothing(sent, status, ours, observer, tmp_path):
    words = [ours.program, "--key", ours.keys, ours.request, "-o", tmp_path / "reply.ct"]
    command = [sys.executable, "-c", SIGNALLED, str(int(sent)), "eval", *words]
    done = subprocess.run([*command, "--scheduler", observer.scheduler.address], check=False)
    assert done.returncode == status

    def left():
        kept = [x for x in observer.cluster.scheduler.worker_plugins if x.startswith("kestrelc")]
        return kept or any(observer.run(leftovers).values())

    deadline = time.monotonic() + 20 * (sent == signal.SIGKILL)
    while left() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not left() and not (tmp_path / "reply.ct").exists()
