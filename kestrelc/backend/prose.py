"""What emitted files say about a program, in words that are the same in every language."""

from kestrelc.ir.executable import Executable, Polynomial
from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import outside_shape
from kestrelc.runtime.files.results import INSECURE
from kestrelc.version import __version__

MOST_CHECKS_SHOWN = 40


def summary(executable: Executable) -> list[str]:
    """The lines of a file's opening comment. They hold users' text, not yet escaped."""
    spec = executable.client
    p = spec.parameters
    sections = {
        "Parameters": [
            f"CKKS, ring dimension {p.ring_dim}, {p.slots} slots, "
            + (f"{p.security_bits}-bit security" if p.security_bits else "no security"),
            f"planned for the engine {p.target}",
            f"{p.levels} levels of {p.scale_bits} bits above a first prime of {p.first_bits} bits",
            f"key switching in {p.digits} digits, with keys for {len(spec.rotations)} rotations",
            *_bootstrapping(spec),
            f"ciphertexts: {len(spec.uploads)} in a request, {len(spec.reply_levels)} in a reply",
            f"tolerance {spec.tolerance:g}",
        ],
        "Inputs": [
            f"{name}: {outside_shape(dims, spec.sizes)}" for name, dims in spec.inputs.items()
        ],
        "Outputs": [
            f"{name}: {outside_shape(output.dims, spec.sizes)}"
            for name, output in spec.outputs.items()
        ],
        "Polynomials": [
            f"{fit.name}: degree {len(fit.chebyshev) - 1} on [{fit.lo:.6g}, {fit.hi:.6g}]"
            for fit in executable.polynomials
        ],
        "Intervals that the client checks": _intervals(spec),
    }
    lines = [] if p.security_bits else [INSECURE, ""]
    lines += [f"Compiled by kestrelc {__version__}.", f"Program {spec.program_id}"]
    for title, entries in sections.items():
        if entries:
            lines += ["", title, *(f"  {entry}" for entry in entries)]
    return lines


def describe_polynomial(fit: Polynomial) -> list[str]:
    return [
        fit.description,
        "Chebyshev basis, lowest degree first, with no term halved: the sum of",
        f"{fit.name}[i] * T_i(u), where u maps [{fit.lo:.9g}, {fit.hi:.9g}] onto [-1, 1].",
    ]


def _bootstrapping(spec: ClientSpec) -> list[str]:
    if not (settings := spec.parameters.bootstrapping):
        return []
    return [
        f"bootstraps: {settings.transform_levels} levels from coefficients to slots,"
        f" iterations: {settings.iterations}"
    ]


def _intervals(spec: ClientSpec) -> list[str]:
    lines = []
    for check in spec.checks[:MOST_CHECKS_SHOWN]:
        lo, hi = sorted(end * check.unit + check.origin for end in (check.lo, check.hi))
        lines.append(f"{check.what} in [{lo:.6g}, {hi:.6g}]")
    if len(spec.checks) > MOST_CHECKS_SHOWN:
        lines.append(f"and {len(spec.checks) - MOST_CHECKS_SHOWN} more")
    return lines
