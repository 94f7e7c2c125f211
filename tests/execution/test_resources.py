"""A run's limits, and what it leaves alone."""

import resource
import subprocess
import sys

import pytest

from seqbatch.execution import resources
from seqbatch.execution.share import Needs, Share

VERSION_2 = {
    "own": "0::/job/step",
    "job/cpu.max": "50000 100000",
    "job/memory.max": "1000000000",
    "job/step/memory.max": "max",
}
VERSION_1 = {
    "own": "4:cpu,cpuacct:/hidden\n3:memory:/hidden",
    "cpu/cpu.cfs_quota_us": "1000",
    "cpu/cpu.cfs_period_us": "1000",
    "memory/memory.limit_in_bytes": "1000000000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_defaults_respect_a_containers_limits(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    assert resources.usable_cores() == 1
    usable = [resources.usable_memory(asked) for asked in (None, 10**8, 10**10)]
    assert usable == [4 * 10**8, 10**8, 8 * 10**8]


@pytest.mark.parametrize(
    ("cores", "machine_gb", "default_gb"), [(2, 24.2, 2), (16, 128.2, 4.096), (64, 64.2, 8)]
)
def test_the_default_memory_suits_the_machine(cores, machine_gb, default_gb, monkeypatch):
    monkeypatch.setattr(resources, "usable_cores", lambda: cores)
    monkeypatch.setattr(resources, "_memory_limit", lambda: round(machine_gb * 1e9))
    assert resources.usable_memory(None) == round(default_gb * 1e9)


@pytest.mark.parametrize("divide", [Share.for_threads, Share.for_processes])
def test_every_workers_pages_fit_in_the_memory(divide):
    memory_bytes = 2 * 10**9
    share = divide(memory_bytes, 16, Needs(page_bytes=450 * 10**6))
    assert share.workers > 1
    assert share.workers * 450 * 10**6 + share.spare_bytes <= memory_bytes
    assert divide(memory_bytes, 16, Needs(page_bytes=2 * memory_bytes)).workers == 1


@pytest.mark.parametrize("more", [[], ["--memory", "20GB"]])
def test_a_limit_on_address_space(more, write, cli):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (8_000_000 * 1024,) * 2)

    source = write({"x": [[1], [2]], **{name: ["a", "b"] for name in "abcd"}})
    kept = [f"--keep={name}" for name in "abcd"]
    assert "Packed" in cli("pack", source, "--out", "o", *kept, *more, preexec_fn=limit).stdout


@pytest.mark.parametrize("executor", ["None", "ThreadPoolExecutor(1)"])
def test_a_library_call_leaves_its_hosts_malloc_alone(executor, write):
    script = f"""if True:
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, seqbatch

        def resident_mb():
            return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6

        seqbatch.plan({str(write({"x": [[1]]}))!r}, executor={executor})
        before = resident_mb()
        arrays = [np.ones(10**6) for _ in range(31)]
        del arrays[:-1]
        print(resident_mb() - before)
    """
    assert float(subprocess.check_output([sys.executable, "-c", script])) < 50


def test_a_map_fits_in_what_is_left_of_the_address_space():
    script = """
import mmap, resource
from seqbatch.execution.resources import reservable
resource.setrlimit(resource.RLIMIT_AS, (10**10, 10**10))
taken = mmap.mmap(-1, 8 * 10**9, mmap.MAP_PRIVATE, prot=0)
print(len(mmap.mmap(-1, reservable(10**10), mmap.MAP_PRIVATE)))
"""
    assert 10**8 < int(subprocess.check_output([sys.executable, "-c", script])) < 5 * 10**8
