"""Small random checkpoints, saved with tokenizers that are trained here."""

import functools
import random

import pytest

SENTENCE = "a small kestrel hovers over the field and then drops on its prey in silence"
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>"]
ENCODERS = ("bert", "roberta", "xlm-roberta")


@pytest.fixture(scope="session")
def transformers():
    pytest.importorskip("torch", reason="needs the import extra")
    return pytest.importorskip("transformers", reason="needs the import extra")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    words = SENTENCE.split()
    choose = random.Random(0).choices
    path = tmp_path_factory.mktemp("text") / "corpus.txt"
    path.write_text("\n".join(" ".join(choose(words, k=12)) + "." for _ in range(600)))
    return path


@pytest.fixture(scope="session")
def save_checkpoint(transformers, corpus):
    import tokenizers
    import torch

    def tokenizer(encoder):
        core = tokenizers.ByteLevelBPETokenizer()
        core.train([str(corpus)], 320, special_tokens=SPECIAL_TOKENS, show_progress=False)
        if encoder:
            core.post_processor = tokenizers.processors.TemplateProcessing(
                single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
            )
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer.from_str(core.to_str()),
            eos_token="</s>",
            pad_token="<pad>" if encoder else None,
        )

    def save(folder, model_type, dtype="float32", shard_size="1GB", **options):
        encoder = model_type in ENCODERS
        settings = {
            "vocab_size": 330,
            "hidden_size": 32,
            "intermediate_size": 16,
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "max_position_embeddings": 40,
            "bos_token_id": 0,
            "pad_token_id": 1 if encoder else None,
            "eos_token_id": 2,
        }
        config = transformers.AutoConfig.for_model(model_type, **settings | options)
        # With a head, as published checkpoints have.
        head = transformers.AutoModelForMaskedLM if encoder else transformers.AutoModelForCausalLM
        model = head.from_config(config)
        # The usual zero biases, unit gains and flat scores would hide most mistakes.
        torch.manual_seed(0)
        for name, parameter in model.named_parameters():
            is_gain = parameter.ndim == 1 and name.endswith("weight")
            torch.nn.init.normal_(parameter, mean=float(is_gain), std=0.2)
        model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
        tokenizer(encoder).save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def checkpoint(save_checkpoint, tmp_path_factory):
    """A shared checkpoint of the given architecture. Copy it before changing it."""
    return functools.cache(lambda kind: save_checkpoint(tmp_path_factory.mktemp(kind), kind))
