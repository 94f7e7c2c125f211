"""A run of `pack` or `plan`. It loads NumPy and pyarrow only once there is work to do."""

from contextlib import AbstractContextManager
from typing import NamedTuple
lazy from concurrent.futures import Executor

from seqbatch.errors import UsageError, explaining_os_errors
from seqbatch.format.manifest import Manifest
from seqbatch.options import Options
from seqbatch.storage import locate
from seqbatch.writer.freshness import published_pack, refresh_for_make
from seqbatch.writer.job import Job
from seqbatch.writer.publish import has_run_files, publishing
from seqbatch.writer.vocabulary_cost import require_room_for_vocabularies
lazy from seqbatch.execution.launch import open_workers
lazy from seqbatch.execution.workers import Workers
lazy from seqbatch.writer.pipeline import plan_only, write_pack
lazy from seqbatch.writer.plan import PackPlan


class Packed(NamedTuple):
    manifest: Manifest
    was_up_to_date: bool


def make_pack(options: Options, executor: Executor | None = None) -> Packed:
    if options.out is None:
        raise UsageError("No output. Name the pack's folder with --out.")
    out = locate(options.out)
    job = _checked_job(options)
    with explaining_os_errors(f"write {out}"):
        # A first look takes no lock, so that an up-to-date pack may be read-only.
        published = None if has_run_files(out) else published_pack(out, job)
        if published and published.is_up_to_date:
            refresh_for_make(out, job)
            return Packed(published.manifest, True)

        with publishing(out) as publication:
            published = published_pack(out, job)
            if published and published.is_up_to_date:
                manifest = published.manifest
            else:
                job = published.job if published else job
                with workers_for(options, executor) as workers:
                    manifest = write_pack(job, published, publication, workers)
        refresh_for_make(out, job)
    was_up_to_date = published is not None and published.is_whole and manifest is published.manifest
    return Packed(manifest, was_up_to_date)


def make_plan(options: Options, executor: Executor | None = None) -> PackPlan:
    job = _checked_job(options)
    with workers_for(options, executor) as workers, explaining_os_errors("plan"):
        return plan_only(job, workers)


def _checked_job(options: Options) -> Job:
    require_room_for_vocabularies(options)
    return Job.of(options)


def workers_for(
    options: Options, executor: Executor | None = None
) -> AbstractContextManager[Workers]:
    if executor and (options.scheduler or options.device != "cpu"):
        raise UsageError("An executor cannot go with a scheduler or a device. Keep one.")
    return open_workers(
        memory=options.memory,
        workers=options.workers,
        quiet=options.quiet,
        scheduler=options.scheduler,
        executor=executor,
    )
