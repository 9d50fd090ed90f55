"""Writes the sample files of the current format version, which later releases must open.

    python -m tests.deploy.make_format_samples

Run it when the version changes. Never rewrite a released version's samples.
"""

import shutil
from pathlib import Path

import numpy as np

import kestrelc
from kestrelc.runtime.files.container import VERSION

SAMPLES = Path(__file__).with_name("format_samples")
SOURCE = """\
axis t = 2, s = 2
input x[t, s] in [-0.5, 0.5]
public gain[s] in [0, 1]
output y[t] = sum(exp(x) * gain, s)
"""
INPUTS = {"x": np.array([[0.5, -0.25], [0.0, 0.125]]), "gain": np.array([1.0, 0.5])}
EXPECTED = np.exp(INPUTS["x"]) @ INPUTS["gain"]
TOLERANCE = 0.02
# It bootstraps. It is kept without keys, which are large.
DEEP = "axis t = 4\ninput x[t] in [0, 1]\ny = x\n" + "y = 1 - y * y / 4 in [0.7, 1.01]\n" * 20
DEEP += "output out[t] = y\n"


def main():
    folder = SAMPLES / f"v{VERSION}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    compiled = kestrelc.compile_source(SOURCE, tolerance=TOLERANCE, insecure=True)
    program, client = compiled.save(folder / "sample.kc")
    secret, keys = kestrelc.keygen(client, folder / "vector", insecure=True)
    kestrelc.encrypt(
        client,
        secret,
        INPUTS,
        request := folder / "vector" / "request.ct",
        public=["gain"],
        insecure=True,
    )
    kestrelc.evaluate(program, keys, request, folder / "vector" / "reply.ct")
    kestrelc.compile_source(DEEP, insecure=True, max_levels=18).save(folder / "deep.kc")


if __name__ == "__main__":
    main()
