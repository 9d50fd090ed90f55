"""Copies definitions out of the package's own modules, for a script that runs without it."""

import ast
import importlib.util
import symtable
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

PACKAGE = "kestrelc"
# A module, and a name in it.
Reference = tuple[str, str]


@dataclass(frozen=True)
class Definition:
    line: int
    # With its decorators and the comment above it.
    source: str
    reads: frozenset[str]


@dataclass(frozen=True)
class Bundle:
    imports: list[str]
    # Each module's definitions, with every module after those that it imports.
    modules: dict[str, list[str]]


def bundle(roots: Iterable[Reference], replaced: Collection[Reference] = ()) -> Bundle:
    """`roots` and all that they reach, but for `replaced`, whose names a root defines afresh."""
    reached: dict[Reference, Definition] = {}
    imports: set[tuple[str, str]] = set()
    pending = list(roots)
    while pending:
        module, name = reference = pending.pop()
        binding = _bindings(module).get(name)
        if reference in reached or reference in replaced or binding is None:
            continue
        if isinstance(binding, Definition):
            reached[reference] = binding
            pending += [(module, read) for read in binding.reads]
        elif binding[0].partition(".")[0] == PACKAGE:
            assert binding[1] == name, f"{module} renames an import from the package: {binding}"
            pending.append(binding)
        else:
            imports.add(binding)
    _check_distinct(reached, imports)
    modules = {
        module: sorted({d for (m, _), d in reached.items() if m == module}, key=lambda d: d.line)
        for module in _import_order(sorted({module for module, _ in reached}))
    }
    return Bundle(
        _import_lines(imports),
        {module: [d.source for d in found] for module, found in modules.items() if found},
    )


@cache
def _bindings(module: str) -> dict[str, Definition | tuple[str, str]]:
    """Each top-level name: its definition, or the X and Y of `from X import Y`. X may be empty."""
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin, module
    text = Path(spec.origin).read_text(encoding="utf-8")
    lines = text.split("\n")
    bindings: dict[str, Definition | tuple[str, str]] = {}
    start = 0
    for node in ast.parse(text).body:
        source = "\n".join(lines[start : node.end_lineno]).strip()
        start = node.end_lineno or node.lineno
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", "")
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                bindings[name] = (origin, ast.unparse(alias))
        else:
            scope = symtable.symtable(source, module, "exec")
            definition = Definition(node.lineno, source, frozenset(_globals_read(scope)))
            bindings |= {s.get_name(): definition for s in scope.get_symbols() if s.is_assigned()}
    return bindings


def _globals_read(scope: symtable.SymbolTable) -> set[str]:
    own = {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
    return own.union(*map(_globals_read, scope.get_children()))


def _check_distinct(reached: Iterable[Reference], imports: Iterable[tuple[str, str]]) -> None:
    """The script has one namespace, where a repeated name would silently hide the other."""
    names = [name for _, name in reached] + [alias.split()[-1] for _, alias in imports]
    repeated = sorted({name for name in names if names.count(name) > 1})
    assert not repeated, f"modules that emitted scripts copy from both define {repeated}"


def _import_order(modules: Iterable[str]) -> list[str]:
    order: list[str] = []

    def visit(module: str) -> None:
        if module not in order and module.partition(".")[0] == PACKAGE:
            for binding in _bindings(module).values():
                if not isinstance(binding, Definition):
                    visit(binding[0])
            order.append(module)

    for module in modules:
        visit(module)
    return order


def _import_lines(imports: Iterable[tuple[str, str]]) -> list[str]:
    by_origin: dict[str, list[str]] = {}
    for origin, alias in sorted(imports):
        by_origin.setdefault(origin, []).append(alias)
    plain = [f"import {alias}" for alias in by_origin.pop("", [])]
    return plain + [f"from {origin} import {', '.join(x)}" for origin, x in by_origin.items()]
