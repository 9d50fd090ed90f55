"""Times each step of a client and a server, through the command and the Python API.

    python -m benchmarks.deployment [CASE...] [--native]

The cases are those of `benchmarks.features`. A command's time is that of its whole process.
`--native` also builds the native server, with the OpenFHE that CMAKE_PREFIX_PATH leads to.
"""

import argparse
import re
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import kestrelc
from benchmarks.features import write_case
from benchmarks.processes import KESTRELC, timed
from benchmarks.tables import Table


def public_inputs(folder: Path) -> list[str]:
    return re.findall(r"^public (\w+)", (folder / "case.kdsl").read_text(), re.M)


def clocked(times: dict, step: str, call, *args, **options):
    start = time.perf_counter()
    result = call(*args, **options)
    times[step] = time.perf_counter() - start
    return result


def through_command(source: list, folder: Path) -> dict:
    client, secret = folder / "case.client.json", ["--key", folder / "keys/secret.key"]
    request, reply = folder / "request.ct", folder / "reply.ct"
    inputs = ["--input", folder / "x.npz", *(f"--public={x}" for x in public_inputs(folder))]
    steps = {
        "Compile": [*source, "-o", folder / "case.kc"],
        "Keys": ["keygen", client, "-o", folder / "keys"],
        "Encrypt": ["encrypt", client, *secret, *inputs, "-o", request],
        "Load and serve": [
            "eval",
            folder / "case.kc",
            "--key",
            folder / "keys/eval.keys",
            request,
            "-o",
            reply,
        ],
        "Decrypt": ["decrypt", client, *secret, reply, "-o", folder / "y.npz"],
    }
    return {step: timed(*KESTRELC, *words)["wall"] for step, words in steps.items()}


def through_api(source: list, folder: Path) -> dict:
    step = partial(clocked, times := {})
    program = step("Compile", kestrelc.compile, source[0], *source[2:3])
    keys = step("Keys", kestrelc.keygen, program, folder / "more_keys")
    client = kestrelc.Client(program, keys.secret, public=public_inputs(folder))
    request = step("Encrypt", client.encrypt, folder / "x.npz")
    server = kestrelc.Server(folder / "case.kc", keys.evaluation)
    step("Load and serve", server.evaluate, request)
    step("Decrypt", client.decrypt, step("Serve again", server.evaluate, request))
    return times


def through_native_server(source: list, folder: Path) -> dict:
    """It has a plan of its own, for OpenFHE, and must agree with the command's result."""
    quietly = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL, cwd=folder)
    timed(*KESTRELC, *source, "-o", f"{folder}/server/")
    quietly(["cmake", "-S", "server", "-B", "build"])
    quietly(["cmake", "--build", "build", "--parallel", "2"])
    client = folder / "server/case.client.json"
    secret, keys = kestrelc.keygen(client, folder / "native_keys")
    kestrelc.encrypt(
        client, secret, folder / "x.npz", folder / "native_request.ct", public=public_inputs(folder)
    )
    words = ["build/kestrel_server", keys, "native_request.ct", "native.ct"]
    clocked(times := {}, "Load and serve", quietly, words)
    found = kestrelc.decrypt(client, secret, folder / "native.ct")
    assert np.allclose(found["out"], np.load(folder / "y.npz")["out"], atol=2e-3)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=["projections", "projections+", "rope_half+"])
    parser.add_argument("--native", action="store_true")
    args, table = parser.parse_args(), Table()
    interfaces = {"Command": through_command, "API": through_api}
    interfaces |= {"Native server": through_native_server} if args.native else {}
    for case in args.cases:
        with tempfile.TemporaryDirectory() as scratch:
            source = write_case(case, folder := Path(scratch))
            for label, measure in interfaces.items():
                times = measure(source, folder)
                steps = "Compile", "Keys", "Encrypt", "Load and serve", "Serve again", "Decrypt"
                table.row({"Case": case, "Through": label} | {x: times.get(x, "") for x in steps})


if __name__ == "__main__":
    main()
