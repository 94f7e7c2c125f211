"""Runs each page's `sh`, `python` and `make` blocks, but for those after a "not run" comment.

The scripts of training.md are run by tests/torch/test_frameworks.py.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import reference
import tiny_tokenizers

import seqbatch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run.*-->\n)?```(\w*)\n((?s:.*?))```")
RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def run(command, folder, **settings):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))
    }
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, **settings
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_page(page, folder):
    """What it printed. Its Python blocks make one program, which runs last."""
    blocks = [
        (language, code)
        for skipped, language, code in BLOCK.findall(page.read_text())
        if not skipped
    ]
    printed = [run([*RUNNERS["sh"], code], folder) for language, code in blocks if language == "sh"]
    printed += [
        run(["make", "-f", "-"], folder, input=code)
        for language, code in blocks
        if language == "make"
    ]
    program = "\n".join(code for language, code in blocks if language == "python")
    return "".join([*printed, run([*RUNNERS["python"], program], folder)])


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A checkout after `make demo`."""
    folder = tmp_path_factory.mktemp("demo")
    for name in ("configs", "scripts"):
        shutil.copytree(ROOT / name, folder / name)
    run([sys.executable, "scripts/demo_data.py", "data/stdlib.parquet"], folder)
    seqbatch.pack(config=folder / "configs/demo.toml", out=folder / "out/demo")
    return folder


@pytest.mark.parametrize(
    ("page", "shows"),
    [
        ("README.md", "Pieces a batch"),
        ("docs/batching.md", "If random"),
        ("docs/format.md", "the same as seqbatch.open gives"),
        ("docs/mixing.md", "shares [75, 25]"),
        ("docs/operations.md", "every row matches its source"),
    ],
)
def test_a_page_runs(page, shows, demo):
    assert shows in run_page(ROOT / page, demo)


def test_the_reading_page_trains_and_predicts_in_source_order(demo):
    printed = run_page(ROOT / "docs/reading.md", demo)
    assert float(re.findall(r"truth probability ([\d.]+)", printed)[-1]) > 0.8
    predicted = pq.read_table(demo / "out/predicted.parquet")["predicted"].to_pylist()
    kinds = pq.read_table(demo / "data/stdlib.parquet")["kinds"].to_pylist()
    same = [
        a == b for rows in zip(predicted, kinds, strict=True) for a, b in zip(*rows, strict=True)
    ]
    assert sum(same) / len(same) > 0.9
    assert f"{len(kinds)} rows of {sum(map(len, kinds))} tokens" in printed


def test_the_recipes(demo, data):
    for source in (data / "real").glob("*.parquet"):
        (demo / "data" / source.name).symlink_to(source)
    page = ROOT / "docs/recipes.md"
    losses = list(map(float, re.findall(r"loss a label ([\d.]+)", run_page(page, demo))))
    assert losses[-1] < losses[0] / 2
    assert all(
        config.name in page.read_text()
        for config in (ROOT / "configs").iterdir()
        if config.stem != "demo"
    )
    for name in (
        "tagging-dev",
        "tagging-test",
        "proteins",
        "ctc",
        "translation",
        "vowels-train",
        "language-model",
    ):
        assert seqbatch.verify(demo / "out" / name, source=True)["rows"]


def test_the_recipes_for_text_chats_and_speech(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        tiny_tokenizers.save(tmp_path / name)  # A folder wins over the Hub.
    printed = run_page(ROOT / "docs/text-and-audio.md", tmp_path)
    assert re.findall(r"out/(\w+): loss \d", printed) == ["documents", "chats", "speech"]
    assert "<|end|>⟧" in printed and "Samples a second: 16000" in printed


def test_the_recipes_that_start_with_polars(tmp_path):
    printed = run_page(ROOT / "docs/upstream.md", tmp_path)
    expected = ["forecasting (24, 2) (8, 2) True", "recommender True", "pairs True"]
    assert printed.splitlines() == expected


def test_the_option_reference_is_current():
    assert (ROOT / "docs/options.md").read_text() == reference.reference(), "run make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", path.read_text(), re.M)
            ]
    assert page.name == "README.md" or f"docs/{page.name}" in (ROOT / "README.md").read_text()
