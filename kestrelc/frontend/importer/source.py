"""Writes an attention layer as source for people to read and edit."""

from kestrelc.frontend.importer.families import Attention

WEIGHTS_FILE = "layer.safetensors"


def layer_source(attention: Attention, model: str, layer: int, tokens: int, padded: bool) -> str:
    grouped = attention.kv_heads != attention.heads
    query_heads, key_heads = (["kv", "g"], ["kv"]) if grouped else (["h"], ["h"])
    inputs = ["input x[t, m]"]
    if padded:
        inputs.append(_noted("public keep[s]", "1 for a token, 0 for padding"))
    paragraphs = [
        [
            # repr escapes every kind of line break, so the name cannot leave the comment.
            f"# The attention of layer {layer} of {model!r}, from the hidden states that its",
            "# projections read to its output projection.",
            "#",
            "#     kestrelc run layer.kdsl --calibrate calibration.npz",
            "#     kestrelc check layer.kdsl --calibrate calibration.npz --input held_out.npz",
        ],
        _axes(attention, tokens, grouped),
        inputs,
        _constants(attention, query_heads, key_heads),
        [
            _noted("y = rename(x, t, s)", "the same tokens, as keys and values"),
            f"q = {_projected(attention, 'query')}",
            f"k = {_projected(attention, 'key')}",
            f"v = dot(y, wv, m){_plus_bias(attention, 'value')}",
        ],
        _probabilities(attention, padded),
        [
            "context = dot(p, v, s)",
            f"output out[t, n] = dot(context, wo, {', '.join(query_heads)}, d)"
            + _plus_bias(attention, "output"),
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


def _noted(statement: str, comment: str) -> str:
    return f"{statement:<26}  # {comment}"


def _axes(attention: Attention, tokens: int, grouped: bool) -> list[str]:
    if grouped:
        heads = _noted(
            f"axis kv = {attention.kv_heads}, g = {attention.heads // attention.kv_heads}",
            "key/value heads, and the query heads that share each",
        )
    else:
        heads = _noted(f"axis h = {attention.heads}", "heads")
    return [
        _noted(f"axis t = {tokens}, s = {tokens}", "query and key positions"),
        _noted(f"axis m = {attention.hidden}, n = {attention.hidden}", "hidden size, in and out"),
        heads,
        _noted(f"axis d = {attention.features}", "features of a head"),
    ]


def _constants(attention: Attention, query_heads: list[str], key_heads: list[str]) -> list[str]:
    query, key = (f"({' '.join(heads)} d)" for heads in (query_heads, key_heads))
    declarations = {
        "query.weight": f"wq[{query}, m]",
        "key.weight": f"wk[{key}, m]",
        "value.weight": f"wv[{key}, m]",
        "output.weight": f"wo[n, {query}]",
        "query.bias": f"bq[{query}]",
        "key.bias": f"bk[{key}]",
        "value.bias": f"bv[{key}]",
        "output.bias": "bo[n]",
        "query_norm.weight": "query_gain[d]",
        "key_norm.weight": "key_gain[d]",
    }
    return [
        f'const {declared} = load("{WEIGHTS_FILE}", "{stored}")'
        for stored, declared in declarations.items()
        if stored in attention.weights
    ]


def _plus_bias(attention: Attention, projection: str) -> str:
    return f" + b{projection[0]}" if f"{projection}.bias" in attention.weights else ""


def _projected(attention: Attention, projection: str) -> str:
    """The queries or the keys, ready to be multiplied together."""
    states, position = ("x", "t") if projection == "query" else ("y", "s")
    value = f"dot({states}, w{projection[0]}, m){_plus_bias(attention, projection)}"
    if attention.norm_eps is not None:
        value = f"rmsnorm({value}, d, eps={attention.norm_eps!r}) * {projection}_gain"
    if attention.rope_base is not None:
        value = f"rope({value}, {position}, d, base={attention.rope_base:.17g})"
    return value


def _probabilities(attention: Attention, padded: bool) -> list[str]:
    score = "score = dot(q, k, d)"
    if attention.scaled_by_features:
        score += " / sqrt(len(d))"
    if attention.score_divisor != 1:
        score = _noted(f"{score} / {attention.score_divisor}", "the layer's number, from 1")
    conditions = []
    if attention.causal:
        conditions.append("s <= t")
    if attention.window is not None:
        conditions.append(f"t - s < {attention.window}")
    if padded:
        conditions.append("keep > 0")
    masked = f"where({' and '.join(conditions)}, score, -inf)" if conditions else "score"
    return [score, f"p = softmax({masked}, s)"]
