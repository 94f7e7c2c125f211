"""The one pipeline, for any size and any workers: scan, plan, supply, build, publish."""

from contextlib import ExitStack, suppress

from seqbatch.batching.device import CPU, Device
from seqbatch.execution.local import Threads
from seqbatch.execution.workers import Reach, Workers
from seqbatch.format.manifest import Manifest
from seqbatch.format.meanings import TODAY
from seqbatch.writer.build import ContentsDifferError
from seqbatch.writer.disk import DiskCheck
from seqbatch.writer.freshness import Published, different_pack
from seqbatch.writer.job import Job
from seqbatch.writer.output import Output, new_tag
from seqbatch.writer.plan import PackPlan, plan_pack
from seqbatch.writer.publish import Publication
from seqbatch.writer.scan import Sources, scan
from seqbatch.writer.store.files import new_store
from seqbatch.writer.supply import Supplier, Supply
lazy from seqbatch.batching.cuda import CudaDevice

_GPU_THREADS = 4


def plan_only(job: Job, workers: Workers) -> PackPlan:
    with job.with_steady_sources():
        sources = Sources.open(job, workers)
        with sources.suited(workers) as workers:
            scanned = scan(sources, None, workers)
    return plan_pack(sources, scanned, job.options)


def write_pack(
    job: Job, published: Published | None, publication: Publication, workers: Workers
) -> Manifest:
    """Makes the job's pack. If one is published, it is checked and repaired, or else replaced."""
    try:
        return _write_pack(job, published, publication, workers)
    except ContentsDifferError:
        # The rows were read by an older release's rules, to compare them with its pack. That pack
        # is to be replaced, and a new one follows today's rules.
        return _write_pack(job, None, publication, workers)


def _write_pack(
    job: Job, published: Published | None, publication: Publication, workers: Workers
) -> Manifest:
    """Raises `ContentsDifferError` if the rows must be read anew, by today's meanings."""
    options = job.options
    meanings = published.manifest.meanings if published else TODAY
    device = _open_device(options.device)
    scratch = publication.make_scratch(options.temp_dir)
    workers.require_folders(scratch)

    # Workers end before the store closes. They open its memory by the numbers of our descriptors,
    # so a late one could write into whatever file had been given such a number since.
    with ExitStack() as open_store, ExitStack() as running_workers:
        with job.with_steady_sources():
            sources = Sources.open(job, workers, meanings)
            workers = running_workers.enter_context(sources.suited(workers))
            store = open_store.enter_context(new_store(scratch.store, workers))
            scanned = scan(sources, store, workers)
        plan = plan_pack(sources, scanned, options)

        tag = published.tag if published else new_tag(job, plan)
        required = published.manifest if published else None
        output = Output(job, plan, publication, scratch, tag, required)
        output.journal_names()
        disk = DiskCheck(scratch, output.disk_bytes(workers.slots))
        with job.with_steady_sources():
            supply = Supplier(plan, scanned, store, device, workers).supply(disk)
            manifest = _build(output, supply, _builders(workers, device))

    if manifest is required:
        publication.confirm(manifest)
    else:
        publication.commit(manifest)
    return manifest


def _build(output: Output, supply: Supply, workers: Workers) -> Manifest:
    """Where the published pack turns out to hold other rows, this builds its replacement."""
    with suppress(ContentsDifferError):
        return output.write(supply, workers)
    if not output.job.options.overwrite:
        change = "the sources' contents changed, though not their sizes or times"
        raise different_pack(output.publication.out, change)
    if output.required and output.required.meanings != TODAY:
        raise ContentsDifferError
    replacement = output.as_replacement()
    replacement.journal_names()
    return replacement.write(supply, workers)


def _open_device(name: str) -> Device:
    if name == "cpu":
        return CPU
    return CudaDevice()


def _builders(workers: Workers, device: Device) -> Workers:
    """A GPU is driven by this process's threads: each other process would pay for a context."""
    if device is CPU or workers.reach is Reach.PROCESS:
        return workers
    return Threads(workers.share.memory_bytes, min(workers.slots, _GPU_THREADS), workers.progress)
