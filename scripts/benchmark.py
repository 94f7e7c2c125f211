"""Prints the tables of docs/performance.md: `python scripts/benchmark.py [SUITE...]`, by default all but `gpu`.

It runs on Linux, and keeps about 10 GB of generated data in SEQBATCH_BENCH_DIR.
"""

import compileall
import shutil
import sys
from pathlib import Path

from bench import gpu, packing, planning, reading
from bench.harness import RAM_DISK

import seqbatch

SUITES = {
    "baseline": packing.against_baseline,
    "disk": packing.on_disk,
    "options": packing.options,
    "strings": packing.strings,
    "memory": packing.memory,
    "python": packing.from_python,
    "workers": packing.workers,
    "start-up": packing.start_up,
    "commands": packing.commands,
    "lines": packing.filled_lines,
    "cluster": packing.cluster,
    "planner": planning.planner,
    "reader": reading.reader,
    "loader": reading.loader,
    "gpu": gpu.gpu,
}

if __name__ == "__main__":
    names = sys.argv[1:] or [name for name in SUITES if name != "gpu"]
    if not SUITES.keys() >= set(names):
        sys.exit(f"The suites are: {', '.join(SUITES)}")
    compileall.compile_dir(Path(seqbatch.__file__).parent, quiet=1)  # As an installed copy is.
    try:
        for name in names:
            SUITES[name]()
    finally:
        shutil.rmtree(RAM_DISK, ignore_errors=True)
