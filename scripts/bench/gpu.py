"""The CuPy path beside the CPU's. This needs a GPU."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import seqbatch
from bench.harness import (
    MAIN,
    OUT,
    Contestant,
    call,
    folder_bytes,
    pack,
    race,
    table,
    usual_flags,
    usual_options,
    workload,
)
from bench.reading import exhaust
from seqbatch.base.ragged import offsets_of
from seqbatch.batching.cuda import CudaDevice
from seqbatch.batching.device import CPU, Device
from seqbatch.batching.kernel import pad
from seqbatch.options import load_options
from seqbatch.writer.feeds import MemoryFeed
from seqbatch.writer.job import Job
from seqbatch.writer.plan import plan_pack
from seqbatch.writer.run import workers_for
from seqbatch.writer.scan import Sources, scan
from seqbatch.writer.store.files import new_store
from seqbatch.writer.store.index import RowIndex


def kernel_alone(options: dict[str, object], device: Device) -> Contestant:
    """Pads every batch from rows that are on the device, on one thread, and fetches the arrays."""
    job = Job.of(load_options(options))
    with ExitStack() as stack:
        workers = stack.enter_context(workers_for(job.options))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        store = stack.enter_context(new_store(folder, workers))
        sources = Sources.open(job, workers)
        scanned = scan(sources, store, workers)
        contents = device.upload(store.memory.contents[: store.memory.used_bytes])
    plan = plan_pack(sources, scanned, job.options)
    feed = MemoryFeed(contents, RowIndex(scanned.chunks[0], scanned.lengths), plan.order)
    blocks = plan.extents.blocks(device.block_bytes(workers.share.block_bytes))
    offsets = offsets_of(np.array([block.num_rows for block in blocks]))
    ranges = list(map(slice, offsets[:-1], offsets[1:], strict=True))

    def pad_all() -> None:
        for rows, block in zip(feed.blocks(ranges, device), blocks, strict=True):
            exhaust(pad(rows, block, device))

    return call(pad_all)


def gpu() -> None:
    import cupy
    import cupyx
    import torch

    from seqbatch.torch import Loader

    def packing(name: str) -> dict[str, object]:
        options = {"sources": workload(name), "quiet": True, **usual_options(name)}
        kernels = race(*(kernel_alone(options, device) for device in (CPU, CudaDevice())))
        commands = race(
            *(
                pack(workload(name), [*usual_flags(name), "--device", each])
                for each in ("cpu", "cuda")
            )
        )
        headings = ("kernel, CPU s", "kernel, GPU s", "command, CPU s", "command, GPU s")
        return {"workload": name} | {
            text: each.seconds for text, each in zip(headings, kernels + commands, strict=True)
        }

    table("Packing", map(packing, MAIN))

    opened = seqbatch.open(OUT)
    pinned = cupyx.empty_pinned(folder_bytes(OUT) // len(opened), np.uint8)
    on_card = cupy.empty(len(pinned), np.uint8)
    loaders = {"plain pinned copy": lambda: [on_card.set(pinned) for _ in range(len(opened))]}
    loaders["CuPy"] = lambda: opened.epoch(0, device="cuda")
    if torch.cuda.is_available():
        loaders["torch"] = lambda: Loader(opened, device="cuda")
    finish = cupy.cuda.Device().synchronize
    results = race(
        *(call(lambda make=make: (exhaust(make()), finish())) for make in loaders.values())
    )
    rows = (
        {
            "loader": name,
            "GB/s": folder_bytes(OUT) / 1e9 / each.seconds,
            "of the plain copy": results[0].seconds / each.seconds,
        }
        for name, each in zip(loaders, results, strict=True)
    )
    table("Delivery, on `speech`", rows)
