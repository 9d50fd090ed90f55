"""Each wrong file gets an error that names it and its cause, and no output."""

import io
import re
from pathlib import Path

import pytest

import kestrelc
from kestrelc.runtime.files.container import Blob, Container, container_bytes
from tests.deploy.small_attention import flip_bit, sample

READERS = {
    "program": "evaluate",
    "keys": "evaluate",
    "request": "evaluate",
    "client": "decrypt",
    "secret": "decrypt",
    "reply": "decrypt",
}


@pytest.fixture
def error_with(ours, tmp_path):
    """The message that results from putting other files in the place of some of ours."""

    def attempt(command, **replaced):
        files, output = vars(ours) | replaced, tmp_path / "output.npz"
        arguments = {
            "evaluate": (files["program"], files["keys"], files["request"]),
            "encrypt": (files["client"], files["secret"], sample(0)),
            "decrypt": (files["client"], files["secret"], files["reply"]),
        }
        options = {} if command == "evaluate" else {"insecure": True}
        with pytest.raises(kestrelc.KestrelError) as raised:
            getattr(kestrelc, command)(*arguments[command], output, **options)
        assert not isinstance(raised.value, kestrelc.OutOfRangeError)
        assert not output.exists()
        assert all(str(path) in str(raised.value) for path in replaced.values())
        return str(raised.value)

    return attempt


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    flip_bit(path, path.stat().st_size // 2)


def advance_version(path):
    content = re.sub(b"^KESTRELC.", b"KESTRELC\4", path.read_bytes())
    path.write_bytes(content.replace(b'"version": 3', b'"version": 4', 1))


@pytest.mark.parametrize("role", READERS)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (truncate, "is truncated"),
        (flip, "damaged"),
        (advance_version, "newer format version 4"),
        (Path.unlink, "No such file"),
    ],
)
def test_a_spoilt_file(role, spoil, cause, ours, error_with, tmp_path):
    copy = tmp_path / role
    copy.write_bytes(getattr(ours, role).read_bytes())
    spoil(copy)
    assert cause in error_with(READERS[role], **{role: copy})


@pytest.mark.parametrize("role", ["keys", "request", "secret", "reply"])
def test_another_clients_file(role, other_client, error_with):
    assert "another key set" in error_with(READERS[role], **{role: getattr(other_client, role)})


@pytest.mark.parametrize("role", READERS)
def test_another_programs_file(role, other_program, error_with):
    assert "another program" in error_with(READERS[role], **{role: getattr(other_program, role)})


def test_a_stale_client_file(other_program, error_with):
    assert "client file is stale" in error_with("encrypt", client=other_program.client)


@pytest.mark.parametrize(
    ("role", "given", "cause"),
    [
        ("keys", "secret", "holds a secret key, not evaluation keys"),
        ("secret", "keys", "holds evaluation keys, not a secret key"),
        ("request", "reply", "holds a reply, not a request"),
        ("reply", "request", "holds a request, not a reply"),
        ("program", "client", "is not a compiled program"),
        ("client", "program", "is not a client file"),
    ],
)
def test_a_file_of_the_wrong_kind(role, given, cause, ours, error_with):
    assert cause in error_with(READERS[role], **{role: getattr(ours, given)})


def test_a_key_from_another_release_of_seal(small_program, tmp_path):
    secret, _ = kestrelc.keygen(small_program, tmp_path, "seal", insecure=True)
    container = Container(io.BytesIO(secret.read_bytes()), "key")
    key = container.blobs()[0].read()
    secret.write_bytes(container_bytes(container.label, [Blob.of(key[:3] + b"\11\7" + key[5:])]))
    with pytest.raises(kestrelc.KestrelError, match=r"written by SEAL 9\.7"):
        kestrelc.Client(small_program, secret, insecure=True)
