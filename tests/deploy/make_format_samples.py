"""Writes the sample files of the current format version, which later releases must open.

    python -m tests.deploy.make_format_samples

Run it, where OpenFHE loads, when the version changes. Never rewrite a released version's samples.
"""

import shutil
from pathlib import Path

import numpy as np

import kestrelc
from kestrelc.runtime.container import VERSION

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
# Its scores lie in bands and its inverse is factored. It is kept without keys, which are large.
MASKED = """\
axis t = 40, s = 40, h = 2, d = 2
input q[h, t, d] in [-0.5, 0.5]
input k[h, s, d] in [-0.5, 0.5]
input v[h, s, d] in [-1, 1]
output y[h, t, d] = dot(softmax(where(s <= t, dot(q, k, d), -inf), s), v, s)
"""


def main():
    folder = SAMPLES / f"v{VERSION}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    compiled = kestrelc.compile_source(SOURCE, tolerance=TOLERANCE, insecure=True)
    program, client = compiled.save(folder / "sample.kc")
    kestrelc.compile_source(MASKED, insecure=True).save(folder / "masked.kc")
    for engine in ("openfhe", "seal"):
        secret, keys = kestrelc.keygen(client, folder / engine, engine)
        request = folder / engine / "request.ct"
        kestrelc.encrypt(client, secret, INPUTS, request)
        kestrelc.evaluate(program, keys, request, folder / engine / "reply.ct")


if __name__ == "__main__":
    main()
