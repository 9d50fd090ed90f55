"""Files that earlier releases wrote still open, and still mean the same."""

import numpy as np
import pytest

import kestrelc
from kestrelc.runtime.files.container import VERSION
from tests.deploy.make_format_samples import EXPECTED, INPUTS, SAMPLES, TOLERANCE


@pytest.mark.parametrize(
    ("version", "engine"),
    [
        *(pytest.param(version, "openfhe", marks=pytest.mark.needs_openfhe) for version in (1, 2)),
        *((version, "seal") for version in (1, 2)),
        *((version, "vector") for version in range(3, VERSION + 1)),
    ],
)
def test_stored_files_open(version, engine):
    folder = SAMPLES / f"v{version}"
    try:
        client = kestrelc.Client(
            folder / "sample.client.json",
            folder / engine / "secret.key",
            public=["gain"],
            insecure=True,
        )
    except kestrelc.KestrelError as error:
        if "the same version of tenseal" not in str(error):
            raise
        pytest.skip(str(error))
    server = kestrelc.Server(folder / "sample.kc", folder / engine / "eval.keys")
    program = kestrelc.load(folder / "sample.kc")
    for outputs in (
        client.decrypt(folder / engine / "reply.ct"),
        client.decrypt(server.evaluate(folder / engine / "request.ct")),
        client.decrypt(server.evaluate(client.encrypt(INPUTS))),
        program.reference(INPUTS),
    ):
        assert np.abs(outputs["y"] - EXPECTED).max() <= TOLERANCE
    assert program.check([INPUTS]).error_by_source["exp"] > 0


def test_stored_bootstraps_open():
    program = kestrelc.load(SAMPLES / "v3" / "deep.kc")
    assert program.plan["bootstraps"] and program.measure().max_abs_error <= 1e-3


def test_stored_bands_open():
    program = kestrelc.load(SAMPLES / "v2" / "masked.kc")
    assert "bands" in program.plan["layouts"][0]
    assert program.plan["approximations"][1]["degree"] == 6
    assert program.measure().max_abs_error <= 1e-3
