"""Copies step classes into one script, with just the definitions that they use.

So a task's steps stand in its module beside the code that needs torch, and an exported folder still
runs in a Python that has neither torch nor aotiserve.
"""

import ast
import functools
import importlib
import inspect
import symtable
from collections.abc import Iterable, Iterator

_HEADER = '"""The Python steps of this model, which manifest.yaml names. You may edit them."""'


def script_of(classes: Iterable[type]) -> str:
    imports: set[str] = set()
    definitions: dict[str, str] = {}  # Each after those that it uses.
    homes: dict[str, str] = {}

    def add(module: str, name: str) -> None:
        node, source = _top_level(module).get(name, (None, ""))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("aotiserve."):
            add(node.module or "", name)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            imports.add(source)
        elif node and name not in homes:
            homes[name] = module
            for used in _globals_in(symtable.symtable(source, module, "exec")):
                add(module, used)
            definitions[name] = source
        elif node and homes[name] != module:
            raise NameError(f"both {homes[name]} and {module} define {name} for the steps")

    for code in classes:
        add(code.__module__, code.__name__)
    head = "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line)))
    return "\n\n\n".join([f"{_HEADER}\n\n{head}", *definitions.values()]) + "\n"


@functools.cache
def _top_level(module: str) -> dict[str, tuple[ast.stmt, str]]:
    """The statement that binds each name, and its text with the comments above it."""
    lines = inspect.getsource(importlib.import_module(module)).splitlines()
    found: dict[str, tuple[ast.stmt, str]] = {}
    start = 0
    for node in ast.parse("\n".join(lines)).body:
        source, start = "\n".join(lines[start : node.end_lineno]).strip(), node.end_lineno or 0
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                found[alias.asname or alias.name] = node, f"{origin}import {ast.unparse(alias)}"
        elif isinstance(node, ast.Assign):
            found[ast.unparse(node.targets[0])] = node, source
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node, source
    return found


def _globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced())
    for inner in table.get_children():
        yield from _globals_in(inner)
