"""Which way imports go, and what each entry point loads."""

import ast
import subprocess
import sys

import oracle
import pytest
from conftest import ROOT

LAYERS = [
    {"version", "limits", "errors", "text", "ordered", "resources"},
    {"ragged", "storage", "extras", "progress"},
    {"workers", "format", "shuffle", "device", "lock"},
    {"reader", "options", "rows", "cuda"},
    {"torch", "planner", "casts", "spill", "cluster"},
    {"kernel", "source"},
    {"tasks", "job"},
    {"publish"},
    {"pipeline"},
    {"api", "report"},
    {"verification"},
    {"cli", "__init__"},
    {"__main__"},
]
NEVER = {"source": {"planner"}, "verification": {"kernel", "planner", "tasks"}, "torch": {"options", "rows"}}


def test_a_module_imports_only_from_the_layers_before_it():
    depth = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in (ROOT / "seqbatch").rglob("*.py"):
        own = path.relative_to(ROOT / "seqbatch").parts[0].removesuffix(".py")
        imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        for other in {node.module.split(".")[1] for node in imports if node.module.startswith("seqbatch.")} - {own}:
            assert depth[other] < depth[own] and other not in NEVER.get(own, ()), f"{path} imports {other}"


def loaded_by(code, *arguments):
    """The packages from outside the standard library that running `code` loads."""
    script = f"import sys\nbefore = set(sys.modules)\ntry:\n {code}\nfinally:\n print(*set(sys.modules) - before)"
    printed = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    modules = set(printed.stdout.splitlines()[-1].split())
    packages = {name.split(".")[0] for name in modules} - sys.stdlib_module_names - {"seqbatch"}
    return {name for name in packages if not name.startswith(("_", "cython"))} | (modules & {"pyarrow.compute"})


COMMAND = "from seqbatch.cli import main; main()"


@pytest.mark.parametrize("arguments", [["--help"], ["pack", "--help"]])
def test_help_loads_click_alone(arguments):
    assert loaded_by(COMMAND, *arguments) == {"click"}


def test_each_use_loads_only_what_it_needs(write, out):
    arguments = ["pack", write(oracle.tagged(9)), "--out", out, "--target", "y", "--keep", "id"]
    assert not loaded_by(COMMAND, *arguments) & {"pandas", "tqdm", "pyarrow.compute"}
    assert loaded_by(COMMAND, *arguments) == {"click"}
    assert loaded_by("import seqbatch; [b.mask() for b in seqbatch.open(sys.argv[1]).epoch(0)]", out) == {"numpy"}
