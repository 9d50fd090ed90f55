"""What import refuses, and that a failure leaves the destination as it was."""

import json
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from kestrelc.errors import KestrelError
from kestrelc.frontend.importer import import_layer
from kestrelc.frontend.importer import layer as layer_module

QUERY = "model.layers.1.self_attn.q_proj.weight"


@pytest.fixture
def model(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("llama"), tmp_path / "model")


@pytest.fixture
def refused(corpus, tmp_path):
    def check(model, message, layer=1, tokens=8, text=corpus):
        with pytest.raises(KestrelError, match=message):
            import_layer(model, layer, tokens, text, tmp_path / "new" / "out", samples=4)
        assert not (tmp_path / "new").exists()

    return check


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "t5"}, "architecture 't5'"),
        ({"model_type": "home-made"}, "architecture 'home-made'"),
        ({"rope_scaling": {"type": "linear", "factor": 2.0}}, "rope scaling 'linear'"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "rope scaling 'llama3'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor = 0.5"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type = 'relative_key'"),
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"is_causal": False}, "is_causal"),
        ({"pruned_heads": {"1": [0]}}, "pruned_heads"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised weights .'gptq'"),
        ({"auto_map": {"AutoModel": "custom.Model"}}, "remote code"),
        ({"intermediate_size": 24}, "mlp.down_proj.weight is missing or has another shape"),
        ({"transformers_weights": "adapter_model.bin"}, "never reads them"),
        (
            {
                "model_type": "mistral",
                "layer_types": ["sliding_attention"] * 3,
                "sliding_window": None,
            },
            "cannot run this model.*sliding_window",
        ),
        ({"hidden_size": "wide"}, "cannot load the configuration"),
    ],
)
def test_a_setting_is_refused_by_name(settings, message, model, refused):
    config = model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    refused(model, message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop(QUERY), "q_proj.weight is missing"),
        # The head is there, but is not tied.
        (
            lambda weights: weights.pop("model.embed_tokens.weight"),
            "embed_tokens.weight is missing",
        ),
        (lambda weights: weights.update({QUERY: weights[QUERY].astype(np.int8)}), "quantised"),
        (
            lambda weights: weights["model.layers.0.self_attn.o_proj.weight"].fill(3e38),
            "not finite",
        ),
        (lambda weights: weights[QUERY].fill(np.nan), "q_proj.weight in .* holds NaN"),
    ],
)
def test_bad_weights(change, message, model, refused):
    weights = load_file(model / "model.safetensors")
    change(weights)
    save_file(weights, model / "model.safetensors")
    refused(model, message)


def test_pickled_weights_are_not_read(model, refused):
    import torch
    from safetensors.torch import load_file

    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    refused(model, "has no model.safetensors")


def test_an_adapter_is_not_left_out_in_silence(model, refused):
    (model / "adapter_config.json").write_text("{}")
    refused(model, "holds an adapter")


def test_truncated_weights(model, refused):
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    refused(model, "cannot load the weights")


def test_later_layers_are_not_read(save_checkpoint, corpus, refused, tmp_path):
    model = save_checkpoint(tmp_path / "model", "llama", shard_size="4KB")
    shard_of = json.loads((model / "model.safetensors.index.json").read_text())["weight_map"]
    (model / shard_of[QUERY]).unlink()
    assert import_layer(model, 0, 8, corpus, tmp_path / "out").source.exists()
    refused(model, f"has no {shard_of[QUERY]}")


@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama"])
def test_a_folder_without_a_tokenizer(kind, checkpoint, refused, tmp_path):
    skip = shutil.ignore_patterns("tokenizer*")
    model = shutil.copytree(checkpoint(kind), tmp_path / "model", ignore=skip)
    refused(model, "has no tokenizer|cannot load the tokenizer")


def test_a_tokenizer_from_another_model(save_checkpoint, refused, tmp_path):
    refused(save_checkpoint(tmp_path / "model", "gpt2", vocab_size=100), "does not match the model")


def test_a_path_that_holds_no_model(model, refused, tmp_path):
    refused(tmp_path / "absent", "is not a folder")
    refused(str(tmp_path / "absent"), "is not a folder")
    refused(str(model / "config.json"), "is not a folder")
    refused(tmp_path, "has no config.json")


def test_layers_and_lengths_that_the_model_lacks(checkpoint, refused):
    refused(checkpoint("gpt2"), "has layers 0 to 2, and no layer 3", layer=3)
    refused(checkpoint("gpt2"), "no layer -1", layer=-1)
    refused(checkpoint("gpt2"), "at least 1 token", tokens=0)
    refused(checkpoint("gpt2"), "at most 40 tokens", tokens=41)
    refused(checkpoint("roberta"), "at most 38 tokens", tokens=39)


def test_unreadable_text(refused, tmp_path):
    refused(tmp_path, "cannot read", text=tmp_path / "absent.txt")
    (tmp_path / "latin.txt").write_bytes("café".encode("latin-1"))
    refused(tmp_path, "is not UTF-8", text=tmp_path / "latin.txt")


def test_a_missing_extra_says_what_to_install(monkeypatch, refused, tmp_path):
    monkeypatch.delitem(sys.modules, "kestrelc.frontend.importer.checkpoint", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    refused(tmp_path, r"pip install '\.\[import\]'")


@pytest.mark.parametrize(("right", "wrong"), [("s <= t", "s < t"), ("base=10000", "base=9000")])
def test_wrong_source_fails_the_check(right, wrong, model, corpus, monkeypatch, tmp_path):
    folder = import_layer(model, 0, 8, corpus, tmp_path / "out").source.parent
    before = {path: path.read_bytes() for path in folder.iterdir()}
    write = layer_module.layer_source
    monkeypatch.setattr(layer_module, "layer_source", lambda *a: write(*a).replace(right, wrong))
    with pytest.raises(KestrelError, match="differs from the model's own attention"):
        import_layer(model, 1, 8, corpus, folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_full_disk_leaves_nothing(model, refused, monkeypatch):
    def copy_until_full(source, target):
        if source.name.endswith("held_out.npz"):
            raise OSError(28, "No space left on device")
        target.write(source.read())

    monkeypatch.setattr(shutil, "copyfileobj", copy_until_full)
    refused(model, "No space left")


def test_a_destination_that_cannot_take_the_files(model, corpus, tmp_path):
    (tmp_path / "out" / "layer.kdsl").mkdir(parents=True)
    with pytest.raises(KestrelError, match="it is a folder"):
        import_layer(model, 0, 8, corpus, tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["layer.kdsl"]
    with pytest.raises(KestrelError, match="cannot write"):
        import_layer(model, 0, 8, corpus, model / "config.json")
