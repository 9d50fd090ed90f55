"""Imported layers against a whole float64 forward pass of the model they came from."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from kestrelc.frontend import parse_file
from kestrelc.frontend.importer import import_layer
from kestrelc.frontend.importer.passages import read_text, sample_texts
from kestrelc.ir.evaluate import evaluate

TOKENS, SAMPLES, HELD_OUT = 10, 4, 4
# The modules whose input is `x` and whose output is `out`, in layer 1.
BERT = "encoder.layer.1.attention.self.query", "encoder.layer.1.attention.output.dense"
GPT2 = "h.1.attn.c_attn", "h.1.attn.c_proj"
LLAMA = "layers.1.self_attn.q_proj", "layers.1.self_attn.o_proj"
GROUPED = {"num_key_value_heads": 2}
WINDOWED = GROUPED | {"use_sliding_window": True, "sliding_window": 3}
CASES = {
    "bert": ("bert", BERT, {}),
    "bert as a decoder": ("bert", BERT, {"is_decoder": True}),
    "roberta": ("roberta", BERT, {}),
    "xlm-roberta": ("xlm-roberta", BERT, {}),
    "gpt2": ("gpt2", GPT2, {}),
    "gpt2 unscaled": ("gpt2", GPT2, {"scale_attn_weights": False}),
    "gpt2 scaled by layer": (
        "gpt2",
        GPT2,
        {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True},
    ),
    "llama": ("llama", LLAMA, {"attention_bias": True, "head_dim": 6}),
    "llama multi-query": ("llama", LLAMA, {"num_key_value_heads": 1}),
    "smollm2 in bfloat16 shards": (
        "llama",
        LLAMA,
        GROUPED | {"rope_theta": 100000, "dtype": "bfloat16", "shard_size": "8KB"},
    ),
    "mistral": ("mistral", LLAMA, GROUPED | {"sliding_window": 4}),
    "qwen2": ("qwen2", LLAMA, GROUPED | {"sliding_window": 3}),
    "qwen2 windowed": ("qwen2", LLAMA, WINDOWED | {"max_window_layers": 1}),
    "qwen2 windowed in later layers": ("qwen2", LLAMA, WINDOWED | {"max_window_layers": 2}),
    "qwen3": ("qwen3", LLAMA, GROUPED | {"head_dim": 16, "rms_norm_eps": 0.01}),
    "qwen3 windowed, with biases": (
        "qwen3",
        LLAMA,
        WINDOWED | {"head_dim": 8, "max_window_layers": 0, "attention_bias": True},
    ),
}


def assert_matches_model(transformers, location, ends, corpus, folder, padded, head="AutoModel"):
    import torch

    layer = import_layer(
        location, 1, TOKENS, corpus, folder, padded=padded, samples=SAMPLES, held_out=HELD_OUT
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(location)
    _, texts = sample_texts(read_text(corpus), tokenizer, TOKENS, padded, SAMPLES, HELD_OUT)
    model = getattr(transformers, head).from_pretrained(location, dtype=torch.float64).base_model
    seen = {}
    first, last = map(model.get_submodule, ends)
    first.register_forward_pre_hook(lambda _, inputs: seen.update(x=inputs[0].numpy()))
    last.register_forward_hook(lambda _, inputs, output: seen.update(out=output.numpy()))
    with torch.no_grad():
        model(input_ids=torch.tensor(texts.ids), attention_mask=torch.tensor(texts.keep))

    inputs = dict(np.load(layer.held_out))
    assert set(inputs) == ({"x", "keep"} if padded else {"x"})
    np.testing.assert_allclose(inputs["x"], seen["x"], atol=1e-4)
    graph = parse_file(layer.source)
    for sample, expected in enumerate(seen["out"]):
        found = evaluate(graph, {name: array[sample] for name, array in inputs.items()})["out"]
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert layer.max_abs_error < 1e-5


@pytest.mark.parametrize("padded", [False, True], ids=["full", "padded"])
@pytest.mark.parametrize("case", CASES)
def test_a_small_model(case, padded, transformers, save_checkpoint, corpus, tmp_path):
    model_type, ends, options = CASES[case]
    location = save_checkpoint(tmp_path / "model", model_type, **options)
    assert_matches_model(transformers, location, ends, corpus, tmp_path / "out", padded)


def edited(original, folder, **settings):
    config = shutil.copytree(original, folder) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


FULL, SLIDING = "full_attention", "sliding_attention"


@pytest.mark.parametrize(
    ("model_type", "layer_types"),
    [
        ("mistral", [SLIDING, FULL, SLIDING]),
        ("mistral", [FULL, SLIDING, FULL]),
        ("ministral", [SLIDING, FULL, SLIDING]),
    ],
)
def test_each_layer_has_the_window_of_its_type(
    model_type, layer_types, transformers, checkpoint, corpus, tmp_path
):
    settings = {"model_type": model_type, "layer_types": layer_types, "sliding_window": 3}
    location = edited(checkpoint("llama"), tmp_path / "model", **settings)
    assert_matches_model(transformers, location, LLAMA, corpus, tmp_path, padded=True)
    assert ("t - s < 3" in (tmp_path / "layer.kdsl").read_text()) == (layer_types[1] == SLIDING)


@pytest.mark.parametrize(
    ("model_type", "ends", "embeddings", "head"),
    [
        ("llama", LLAMA, "model.embed_tokens", "lm_head"),
        ("gpt2", GPT2, "transformer.wte", "lm_head"),
        ("bert", BERT, "bert.embeddings.word_embeddings", "cls.predictions.decoder"),
        ("roberta", BERT, "roberta.embeddings.word_embeddings", "lm_head.decoder"),
    ],
)
def test_tied_embeddings_stored_only_as_the_head(
    model_type, ends, embeddings, head, transformers, checkpoint, corpus, tmp_path
):
    location = edited(checkpoint(model_type), tmp_path / "model", tie_word_embeddings=True)
    weights = load_file(location / "model.safetensors")
    weights[f"{head}.weight"] = weights.pop(f"{embeddings}.weight")
    save_file(weights, location / "model.safetensors", {"format": "pt"})
    with_head = "AutoModelForMaskedLM" if ends == BERT else "AutoModelForCausalLM"
    assert_matches_model(transformers, location, ends, corpus, tmp_path, False, with_head)


def test_a_tied_head_in_a_shard_of_its_own(transformers, checkpoint, corpus, tmp_path):
    location = edited(checkpoint("llama"), tmp_path / "model", tie_word_embeddings=True)
    weights = load_file(location / "model.safetensors")
    (location / "model.safetensors").unlink()
    del weights["model.embed_tokens.weight"]
    shards = {"b.safetensors": {"lm_head.weight": weights.pop("lm_head.weight")}}
    shards["a.safetensors"] = weights
    for name, shard in shards.items():
        save_file(shard, location / name, {"format": "pt"})
    index = {"metadata": {}, "weight_map": {key: name for name in shards for key in shards[name]}}
    (location / "model.safetensors.index.json").write_text(json.dumps(index))
    with_head = "AutoModelForCausalLM"
    assert_matches_model(transformers, location, LLAMA, corpus, tmp_path, False, with_head)


def test_the_files_that_the_configuration_names_are_read(
    transformers, checkpoint, corpus, tmp_path
):
    location = edited(
        checkpoint("llama"), tmp_path / "model", configuration_files=["config.4.0.0.json"]
    )
    newer = {"transformers_weights": "tuned.safetensors", "rms_norm_eps": 0.5}
    settings = json.loads((location / "config.json").read_text()) | newer
    (location / "config.4.0.0.json").write_text(json.dumps(settings))
    tuned = {key: array / 2 for key, array in load_file(location / "model.safetensors").items()}
    save_file(tuned, location / "tuned.safetensors", {"format": "pt"})
    assert_matches_model(transformers, location, LLAMA, corpus, tmp_path, padded=False)


def test_a_real_checkpoint_by_its_hub_name(transformers, corpus, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    assert_matches_model(transformers, name, BERT, corpus, tmp_path, padded=True)
    assert name in (tmp_path / "layer.kdsl").read_text()
