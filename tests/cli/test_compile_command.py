"""kestrelc FILE, with its outputs and options, and import."""

import json
from dataclasses import asdict

import pytest

import kestrelc
from kestrelc import pipeline
from kestrelc.frontend import importer
from kestrelc.passes.options import Options
from tests.deploy.small_attention import tree

PLAN_KEYS = {
    *("ring_dim", "log_qp", "security_bits", "levels", "bootstraps", "key_switches"),
    *("upload_ciphertexts", "key_bytes", "predicted_error", "error_by_source", "approximations"),
}


@pytest.fixture
def requested(monkeypatch):
    """The options of each compilation that starts. None of them finishes."""
    seen = []

    def compile_graph(source, calibration, options, progress):
        seen.append(options)
        raise kestrelc.CompileError("stopped")

    monkeypatch.setattr(pipeline, "compile_graph", compile_graph)
    return seen


def test_the_plan_is_secure_by_default(cli):
    status, out, err = cli("attn.kdsl --json")
    plan = json.loads(out)
    assert status == 0 and plan.keys() >= PLAN_KEYS
    assert plan["security_bits"] == 128 and not plan["insecure"] and "INSECURE" not in err


def test_the_readable_plan_has_the_figures(cli):
    plan, text = json.loads(cli("attn.kc --json").out), cli("attn.kc").out
    assert f"log QP {plan['log_qp']}" in text and f"{plan['predicted_error']:.2e}" in text
    assert all(stage["name"] in text for stage in plan["stages"])
    assert all(fit["of"] in text for fit in plan["approximations"])


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("out.c", {"out.c"}),
        ("out.py", {"out.py"}),
        ("out.kc", {"out.kc", "out.client.json"}),
        ("server/", {"server/CMakeLists.txt", "server/attn.client.json"}),
    ],
)
def test_outputs_are_named_and_repeatable(output, expected, cli, project):
    line, before = f"attn.kdsl --insecure -o {output}", tree(project)
    status, out, _ = cli(line)
    first = tree(project)
    new = {str(path.relative_to(project)) for path in first.keys() - before if path.is_file()}
    assert status == 0 and new >= expected
    assert sorted(out.splitlines()) == sorted(f"wrote {name}" for name in new)
    assert cli(line).status == 0 and tree(project) == first


def test_outputs_do_not_hold_the_path_of_the_source(cli, project):
    cli("attn.kdsl --insecure -o attn.kc")
    before = tree(project)
    assert cli("../project/attn.kdsl --insecure -o attn.kc").status == 0
    assert tree(project) == before


def test_dump_ir(cli):
    everything = json.loads(cli("attn.kdsl --insecure --dump-ir all --format json").out)
    assert list(everything) == list(pipeline.PASSES)
    one = cli("attn.kdsl --insecure --dump-ir pack --format json").out
    assert json.loads(one) == everything["pack"]
    assert "digraph" in cli("attn.kdsl --insecure --dump-ir calibrate --format dot").out
    text = cli("attn.kdsl --insecure --dump-ir").out
    assert "INSECURE" in text and all(name in text for name in everything)


def test_report(cli, project):
    assert cli("attn.kdsl --insecure --report report.html").status == 0
    assert "<svg" in (project / "report.html").read_text()


def test_options_reach_the_compiler(cli, requested):
    cli("attn.kdsl")
    cli(
        "--tolerance 1e-2 --margin 0 --exp-degree 6 --recip-degree 8 --max-levels 20"
        " --max-memory 8G --max-upload 3 --no-guard --insecure attn.kdsl"
    )
    assert requested == [Options(), Options(1e-2, True, 0, 6, 8, 20, 8 << 30, 3, False, True)]


def test_help_states_the_true_defaults(cli):
    defaults, text = asdict(Options()), " ".join(cli("--help").out.split())
    for shown in (defaults["tolerance"], defaults["margin"], f"{defaults['max_memory'] >> 30}G"):
        assert f"[default: {shown}]" in text


def test_warnings_go_to_standard_error(cli, project):
    (project / "few.kdsl").write_text((project / "attn.kdsl").read_text().replace(" in [", " # "))
    status, out, err = cli("few.kdsl --calibrate samples.npz --insecure --json")
    warnings = json.loads(out)["warnings"]
    assert status == 0 and warnings and all(warning in err for warning in warnings)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "Usage"),
        ("rnu attn.kdsl", 2, "No such command"),
        ("attn.kdsl --tolerance -1", 2, "positive"),
        ("attn.kdsl --max-memory lots", 2, "not a size"),
        ("attn.kdsl -o attn.txt", 2, "end the name in .c"),
        ("attn.kdsl --dump-ir mask", 2, "mask_after_exp"),
        ("attn.kdsl --format dot", 2, "applies to --dump-ir"),
        ("attn.kc --dump-ir", 2, "need the source"),
        ("attn.kc --margin 0", 2, "already compiled"),
        ("absent.kdsl", 1, "absent.kdsl"),
        ("attn.kdsl --calibrate absent.npz", 1, "absent.npz"),
        ("attn.kdsl -o absent/attn.c", 1, "no folder absent"),
        ("attn.kdsl -o absent/server/", 1, "no folder absent"),
        ("attn.kdsl -o x.npz/", 1, "not a folder"),
        ("attn.kdsl --report attn.kdsl", 1, "also an input"),
        ("attn.kc -o ./attn.kc", 1, "also an input"),
        ("run attn.kdsl --input x.npz --output x.npz", 1, "also an input"),
        ("run attn.kdsl --output absent/y.npz", 1, "no folder absent"),
        ("run attn.kdsl --output y.txt", 1, "ends in .npz"),
        ("check attn.kdsl --input absent.npz", 1, "absent.npz"),
    ],
)
def test_mistakes_are_refused_before_compiling(line, status, message, cli, project, requested):
    before = tree(project)
    finished = cli(line)
    assert (finished.status, finished.out) == (status, "") and message in finished.err
    assert not requested and tree(project) == before


def test_bad_source_keeps_the_old_output(cli, project):
    (project / "attn.kdsl").write_text("axis t = 4\ninput x[t]\noutput y[t] = z\n")
    before = tree(project)
    status, _, err = cli("attn.kdsl -o attn.kc")
    assert status == 1 and "attn.kdsl:3:15" in err and tree(project) == before


def test_import_passes_its_arguments_on(cli, monkeypatch):
    def import_layer(model, layer, tokens, text, directory, padded, progress):
        assert (model, layer, tokens, text.name, padded) == ("gpt2", 4, 64, "corpus.txt", True)
        return importer.ImportedLayer(*(directory / name for name in "abcd"), 128, 100, 1e-9)

    monkeypatch.setattr(importer, "import_layer", import_layer)
    status, out, _ = cli("import gpt2 --layer 4 --tokens 64 --text corpus.txt -o layer --padded")
    assert status == 0 and "wrote layer/c (128 samples)" in out
