"""Data flow one way, so imports do too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "ebshrink"
LAYERS = [
    *("errors", "notes", "options", "settings", "examples", "progress", "processes"),
    *("numerics", "likelihoods", "priors", "noise", "latent", "terms", "methods", "models", "posterior"),
    *("wording", "tables", "io", "reduce", "pipeline", "stored", "diagnostics", "report"),
    *("show", "arrays", "result", "api", "sklearn", "cli", "__main__"),
]
ARRAYS_ONLY = LAYERS[LAYERS.index("numerics") : LAYERS.index("wording")]
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in sorted(PACKAGE.rglob("*.py"))
    if path != PACKAGE / "__init__.py"  # which only names what users call
}


def imports(module):
    """Everything that a module imports, wherever in it."""
    for node in ast.walk(SOURCES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                full if (full := f"{node.module}.{each.name}") in SOURCES else node.module for each in node.names
            )


def layer(module):
    return module.split(".")[1]


def test_no_import_runs_back_up():
    upward = [
        (module, imported)
        for module in SOURCES
        for imported in imports(module)
        if imported in SOURCES and LAYERS.index(layer(imported)) > LAYERS.index(layer(module))
    ]
    assert upward == []


def test_no_imports_form_a_circle():
    order = TopologicalSorter({module: set(imports(module)) & set(SOURCES) for module in SOURCES}).static_order()
    assert set(order) == set(SOURCES)


@pytest.mark.parametrize("package", ARRAYS_ONLY)
def test_the_core_knows_nothing_of_frames_or_flags(package):
    for module in (name for name in SOURCES if layer(name) == package):
        assert not {name.split(".")[0] for name in imports(module)} & {"pandas", "click", "duckdb", "matplotlib"}
        texts = [node.value for node in ast.walk(SOURCES[module]) if isinstance(node, ast.Constant)]
        assert [text for text in texts if isinstance(text, str) and " --" in text] == []
