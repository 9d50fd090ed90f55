"""Several requests at once: in one thread, on executors, and on a local Dask cluster."""

import multiprocessing
import os
import shutil
import signal
import socket
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

import kestrelc
from kestrelc.runtime.parties import server as server_module
from tests.deploy.small_attention import ALLOWED, TOLERANCE, error_of, flip_bit, sample, tree


def write_requests(files, folder, count):
    client = kestrelc.Client(files.client, files.secret, **ALLOWED)
    paths = [folder / f"{seed}.ct" for seed in range(count)]
    for seed, path in enumerate(paths):
        path.write_bytes(client.encrypt(sample(seed)))
    return paths


def assert_correct(files, replies, count):
    client = kestrelc.Client(files.client, files.secret, **ALLOWED)
    errors = [error_of(client.decrypt(reply), sample(seed)) for seed, reply in enumerate(replies)]
    assert len(errors) == count and max(errors) <= TOLERANCE


@pytest.mark.parametrize("threads", [0, 3])
def test_keys_and_constants_load_once(threads, deployed, tmp_path, monkeypatch):
    loads, interpreter = [], server_module.interpreter
    monkeypatch.setattr(server_module, "interpreter", lambda *a: loads.append(1) or interpreter(*a))
    requests = write_requests(deployed, tmp_path, 6)
    with ThreadPoolExecutor(3) as pool:
        replies = kestrelc.evaluate(
            deployed.program,
            deployed.keys,
            requests,
            tmp_path / "replies",
            executor=pool if threads else None,
        )
    assert replies == [tmp_path / "replies" / request.name for request in requests]
    assert_correct(deployed, replies, 6)
    assert len(loads) == 1


def test_a_worker_process_keeps_its_keys(ours, tmp_path, single_threaded_children):
    keys = Path(shutil.copy(ours.keys, tmp_path))
    server, requests = kestrelc.Server(ours.program, keys), write_requests(ours, tmp_path, 3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        replies = server.evaluate_many(requests, pool)
        assert_correct(ours, replies, 3)
        keys.unlink()
        assert_correct(ours, server.evaluate_many(requests, pool), 3)
        os.kill(pool.submit(os.getpid).result(), signal.SIGKILL)
        with pytest.raises(kestrelc.KestrelError, match="a worker died"):
            list(server.evaluate_many(requests, pool))


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_worker_serves_or_says_why_it_cannot(deployed):
    server, client = (
        kestrelc.Server(deployed.program, deployed.keys),
        kestrelc.Client(deployed.client, deployed.secret, **ALLOWED),
    )
    server.evaluate(deployed.request)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        replies = server.evaluate_many([deployed.request], pool)
        if deployed.engine == "openfhe":
            with pytest.raises(kestrelc.KestrelError, match="spawn"):
                list(replies)
        else:
            assert error_of(client.decrypt(*replies), sample(0)) <= TOLERANCE


def test_one_bad_request_leaves_no_reply(ours, tmp_path):
    requests = write_requests(ours, tmp_path, 3)
    flip_bit(requests[2], -1)
    before = tree(tmp_path)
    with pytest.raises(kestrelc.KestrelError, match=r"2\.ct is damaged"):
        kestrelc.evaluate(ours.program, ours.keys, requests, tmp_path / "replies")
    assert tree(tmp_path) == before


def test_replies_replace_neither_requests_nor_each_other(ours, tmp_path):
    requests = write_requests(ours, tmp_path, 2)
    with pytest.raises(kestrelc.KestrelError, match="also an input"):
        kestrelc.evaluate(ours.program, ours.keys, requests, tmp_path)
    with pytest.raises(kestrelc.KestrelError, match="two outputs have that name"):
        kestrelc.evaluate(ours.program, ours.keys, requests * 2, tmp_path / "replies")


def keys_on(dask_worker):
    """When each file of keys in the worker's folder was last written."""
    entries = os.scandir(dask_worker.local_directory)
    return [entry.stat().st_mtime_ns for entry in entries if entry.name.endswith(".keys")]


def test_dask_survives_a_killed_worker(ours, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(
        "kestrelc.runtime.parties.cluster.PIECE_BYTES", ours.keys.stat().st_size // 3
    )
    keys = tmp_path / "eval.keys"
    keys.write_bytes(ours.keys.read_bytes())
    server, requests = kestrelc.Server(ours.program, keys), write_requests(ours, tmp_path, 40)
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=tmp_path,
        ) as cluster,
        distributed.Client(cluster) as observer,
    ):
        pending = server.evaluate_many(requests, scheduler=cluster.scheduler_address)
        replies = [next(pending) for _ in range(4)]
        keys.unlink()
        (victim, pid), (survivor, _) = observer.run(os.getpid).items()
        received = observer.run(keys_on)[survivor]
        os.kill(pid, signal.SIGKILL)
        replies += [next(pending) for _ in range(16)]

        # The replacement gets the keys from the scheduler, and finishes the work alone.
        observer.wait_for_workers(2)
        assert victim not in observer.nthreads()
        assert len(received) == 1 and observer.run(keys_on)[survivor] == received
        observer.retire_workers([survivor])
        replies += pending
        assert not any(observer.run(keys_on).values())
    assert_correct(ours, replies, 40)


def test_a_scheduler_that_does_not_answer(ours):
    dask = pytest.importorskip("dask")
    server = kestrelc.Server(ours.program, ours.keys)
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(kestrelc.KestrelError, match="cannot use the Dask scheduler"):
            list(server.evaluate_many([ours.request], scheduler=address))
