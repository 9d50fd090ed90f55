"""The supported architectures: where each keeps its attention, and what that attention computes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kestrelc.errors import KestrelError
from kestrelc.ir.tensor import Array

PROJECTIONS = ("query", "key", "value", "output")


@dataclass(frozen=True)
class Attention:
    """One attention layer, apart from how its family spells it."""

    # Keyed like "query.weight", "key.bias" and "query_norm.weight". Matrices are [out, in].
    weights: Mapping[str, Array]
    heads: int
    causal: bool
    # How many keys a query sees, its own included.
    window: int | None = None
    rope_base: float | None = None
    norm_eps: float | None = None
    scaled_by_features: bool = True
    score_divisor: int = 1

    @property
    def hidden(self) -> int:
        return len(self.weights["output.weight"])

    @property
    def features(self) -> int:
        return len(self.weights["query.weight"]) // self.heads

    @property
    def kv_heads(self) -> int:
        return len(self.weights["key.weight"]) // self.features


@dataclass(frozen=True)
class Family:
    # Submodule paths: of the attention in the model, and of the output projection in that.
    attention_path: str
    output_path: str
    # The weights of the token embeddings, and of the head that may be tied to them.
    embeddings: str
    head: str
    # From the model's configuration, the attention module and the layer's number.
    describe: Callable[[Any, Any, int], Attention]
    positions_follow_pad_token: bool = False

    def max_tokens(self, config: Any) -> int:
        first = config.pad_token_id + 1 if self.positions_follow_pad_token else 0
        return int(config.max_position_embeddings - first)


def _parameters(**modules: Any) -> dict[str, Array]:
    return {
        f"{name}.{kind}": tensor.numpy()
        for name, module in modules.items()
        for kind, tensor in module.state_dict().items()
    }


def _describe_bert(config: Any, module: Any, layer: int) -> Attention:
    inner = module.self
    weights = _parameters(
        query=inner.query, key=inner.key, value=inner.value, output=module.output.dense
    )
    return Attention(weights, config.num_attention_heads, causal=config.is_decoder)


def _describe_gpt2(config: Any, module: Any, layer: int) -> Attention:
    # GPT-2 stores its matrices as [in, out], with query, key and value side by side.
    matrices = [*module.c_attn.weight.T.chunk(3), module.c_proj.weight.T]
    biases = [*module.c_attn.bias.chunk(3), module.c_proj.bias]
    weights = {}
    for name, matrix, bias in zip(PROJECTIONS, matrices, biases, strict=True):
        weights[f"{name}.weight"] = matrix.contiguous().numpy()
        weights[f"{name}.bias"] = bias.numpy()
    return Attention(
        weights,
        config.num_attention_heads,
        causal=True,
        scaled_by_features=config.scale_attn_weights,
        score_divisor=layer + 1 if config.scale_attn_by_inverse_layer_idx else 1,
    )


def _describe_llama(config: Any, module: Any, layer: int) -> Attention:
    weights = _parameters(
        query=module.q_proj, key=module.k_proj, value=module.v_proj, output=module.o_proj
    )
    normed = hasattr(module, "q_norm")
    if normed:
        weights |= _parameters(query_norm=module.q_norm, key_norm=module.k_norm)
    # Mistral has one window for the model; Ministral and Qwen have one a layer; Llama has none.
    window_owner = config if config.model_type == "mistral" else module
    return Attention(
        weights,
        config.num_attention_heads,
        causal=True,
        window=getattr(window_owner, "sliding_window", None),
        rope_base=config.rope_parameters["rope_theta"],
        norm_eps=config.rms_norm_eps if normed else None,
    )


_BERT = Family(
    "encoder.layer.{}.attention",
    "output.dense",
    "embeddings.word_embeddings.weight",
    "cls.predictions.decoder.weight",
    _describe_bert,
)
_ROBERTA = replace(_BERT, head="lm_head.decoder.weight", positions_follow_pad_token=True)
_LLAMA = Family(
    "layers.{}.self_attn", "o_proj", "embed_tokens.weight", "lm_head.weight", _describe_llama
)

# By `model_type`. MiniLM is a BERT and SmolLM2 is a Llama.
FAMILIES = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "gpt2": Family("h.{}.attn", "c_proj", "wte.weight", "lm_head.weight", _describe_gpt2),
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "ministral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
}


def family_of(settings: Mapping[str, Any]) -> Family:
    """The family of a raw config.json, or a refusal that names what is not supported.

    transformers ignores several of these settings, so comparing with it would not reveal them.
    """
    architecture = settings.get("model_type")
    if not isinstance(architecture, str) or architecture not in FAMILIES:
        raise KestrelError(
            f"the architecture {architecture!r} is not supported",
            hint=f"config.json's model_type must be one of {', '.join(FAMILIES)}",
        )
    if settings.get("auto_map"):
        raise KestrelError("the model needs remote code (auto_map), which import never runs")
    if quantisation := settings.get("quantization_config"):
        raise KestrelError(
            f"quantised weights ({quantisation.get('quant_method')!r}) are not supported",
            hint="import the checkpoint that they were made from",
        )
    rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    scaling = rope.get("rope_type", rope.get("type", "default"))
    if scaling != "default":
        raise KestrelError(f"the rope scaling {scaling!r} is not supported")
    for setting, supported in [
        ("position_embedding_type", "absolute"),
        ("partial_rotary_factor", 1),
        ("add_cross_attention", False),
        ("is_causal", True),
        ("pruned_heads", {}),
    ]:
        found = rope.get(setting, settings.get(setting))
        if found not in (None, supported):
            raise KestrelError(f"{setting} = {found!r} is not supported")
    return FAMILIES[architecture]
