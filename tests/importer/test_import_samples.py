"""How text becomes calibration and held-out samples."""

import shutil

import numpy as np
import pytest

from kestrelc.cli import main
from kestrelc.errors import KestrelError
from kestrelc.frontend.importer import import_layer
from kestrelc.frontend.importer.passages import calibration_lengths, read_text, sample_texts

START, PAD, END = 0, 1, 2


@pytest.fixture
def tokenizer(transformers, checkpoint):
    return transformers.AutoTokenizer.from_pretrained(checkpoint("bert"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_untidy_text_gives_the_same_bytes(checkpoint, corpus, tmp_path):
    untidy = tmp_path / "été text.txt"
    untidy.write_bytes(
        corpus.read_text().replace(" ", "\t").replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n"
    )
    for name, text in [("clean", corpus), ("un tidy é", untidy)]:
        import_layer(checkpoint("gpt2"), 1, 8, text, tmp_path / name, padded=True)
    clean = contents(tmp_path / "clean")
    assert set(clean) == {"layer.kdsl", "layer.safetensors", "calibration.npz", "held_out.npz"}
    assert contents(tmp_path / "un tidy é") == clean


def test_text_without_spaces(checkpoint, tmp_path):
    text = tmp_path / "chinese.txt"
    text.write_text("".join(chr(0x4E00 + index) for index in range(4000)), encoding="utf-8")
    layer = import_layer(checkpoint("bert"), 0, 12, text, tmp_path / "out")
    states = np.load(layer.calibration)["x"]
    assert states.shape == (128, 12, 32)
    assert len(np.unique(states, axis=0)) == 128


def test_a_modest_text_gives_fewer_samples_and_says_so(checkpoint, corpus, tmp_path):
    text = tmp_path / "modest.txt"
    text.write_text(corpus.read_text()[:2000])
    messages = []
    layer = import_layer(checkpoint("bert"), 0, 12, text, tmp_path, progress=messages.append)
    made = layer.calibration_samples, layer.held_out_samples
    assert 0 < made[1] < made[0] < 128
    assert made == (len(np.load(layer.calibration)["x"]), len(np.load(layer.held_out)["x"]))
    assert f"{made[0]} calibration and {made[1]} held-out samples (too little" in str(messages)


@pytest.mark.parametrize("text", ["", " \n", "a small kestrel " * 10])
def test_too_little_text(text, tokenizer):
    with pytest.raises(KestrelError, match=r"too little text: it gives \d passages of 16 tokens"):
        sample_texts(text, tokenizer, 16, False, 128, 100)


@pytest.mark.parametrize("words", [300, 20_000])
def test_passages_are_full_disjoint_and_spread_over_the_text(words, tokenizer):
    text = " ".join(f"<{number}>" for number in range(words))
    sets = sample_texts(text, tokenizer, 24, False, 128, 100)
    ids = np.concatenate([texts.ids for texts in sets])
    assert (ids[:, 0] == START).all() and (ids[:, -1] == END).all() and (ids != PAD).all()
    passages = tokenizer.decode(ids[:, 1:-1].tolist())
    numbers = [int(word[1:-1]) for line in passages for word in line.split() if word.endswith(">")]
    assert len(numbers) == len(set(numbers))
    assert min(numbers) == 0 and max(numbers) > 0.9 * words


def test_padded_samples_look_like_real_requests(tokenizer, corpus):
    calibration, held_out = sample_texts(read_text(corpus), tokenizer, 32, True, 128, 100)
    for texts in (calibration, held_out):
        lengths = texts.keep.sum(axis=1)
        assert set(lengths) == set(range(1, 33))
        for ids, keep, length in zip(texts.ids, texts.keep, lengths, strict=True):
            assert keep[:length].all() and (ids[length:] == PAD).all()
            assert ids[0] == START and (length == 1 or ids[length - 1] == END)
    assert (calibration.keep.sum(axis=1) <= 8).mean() > 0.3


@pytest.mark.parametrize("count", [2, 3, 7, 128])
@pytest.mark.parametrize("tokens", [1, 2, 5, 512])
@pytest.mark.parametrize("specials", [0, 2])
def test_calibration_always_has_both_ends(count, tokens, specials):
    lengths = calibration_lengths(count, tokens, specials)
    assert (len(lengths), lengths.min(), lengths.max()) == (count, 1, tokens)


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_a_single_token(kind, checkpoint, corpus, tmp_path):
    layer = import_layer(checkpoint(kind), 2, 1, corpus, tmp_path, padded=True)
    assert np.load(layer.held_out)["keep"].tolist() == [[1]] * 100


def test_a_model_name_stays_in_its_comment(checkpoint, corpus, tmp_path):
    model = shutil.copytree(checkpoint("bert"), tmp_path / "模型\naxis t = 1\r\u2028axis s = 1")
    source = import_layer(model, 0, 8, corpus, tmp_path / "out").source.read_text("utf-8")
    (line,) = (line for line in source.splitlines() if "模型" in line or "= 1" in line)
    assert line.startswith("#")


def test_the_command_imports_a_layer_that_passes_check(checkpoint, corpus, tmp_path):
    layer = ["--layer", "1", "--tokens", "4", "--text", str(corpus), "-o", str(tmp_path)]
    assert main(["import", str(checkpoint("bert")), *layer]) == 0
    samples = ["--calibrate", f"{tmp_path}/calibration.npz", "--input", f"{tmp_path}/held_out.npz"]
    assert main(["check", f"{tmp_path}/layer.kdsl", "--insecure", *samples]) == 0
