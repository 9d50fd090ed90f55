"""Files that earlier releases wrote still open, and still mean the same."""

import numpy as np
import pytest

import kestrelc
from kestrelc.runtime.container import VERSION
from tests.deploy.make_format_samples import EXPECTED, INPUTS, SAMPLES, TOLERANCE
from tests.deploy.small_attention import ENGINES


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_stored_files_open(version, engine):
    folder = SAMPLES / f"v{version}"
    try:
        client = kestrelc.Client(folder / "sample.client.json", folder / engine / "secret.key")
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


@pytest.mark.parametrize("version", range(2, VERSION + 1))
def test_stored_bands_open(version):
    program = kestrelc.load(SAMPLES / f"v{version}" / "masked.kc")
    assert "bands" in program.plan["layouts"][0]
    assert program.plan["approximations"][1]["degree"] == 6
    assert program.measure().max_abs_error <= 1e-3
