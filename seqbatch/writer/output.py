"""A planned pack's files: their names, their writing, and the manifest that lists them."""

from collections.abc import Iterator
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32

from seqbatch.base.ragged import as_bytes
from seqbatch.execution.workers import Division, Workers
from seqbatch.format.manifest import (
    Manifest,
    ShardRecord,
    digest,
    new_manifest,
    omissions_name,
    shard_name,
)
from seqbatch.storage import LocalPath
from seqbatch.version import __version__
from seqbatch.writer.build import Builder, ContentsDifferError, ShardTask
from seqbatch.writer.job import Job
from seqbatch.writer.plan import PackPlan
from seqbatch.writer.publish import Publication, Scratch, file_sizes
from seqbatch.writer.supply import Supply


def new_tag(job: Job, plan: PackPlan, replacing: Manifest | None = None) -> str:
    """What the names of a pack's files share. A rerun of a killed job gets the same one."""
    makings = [job.fingerprint, __version__, crc32(as_bytes(plan.order))]
    if replacing:  # It has the same fingerprint, and must stay whole until it is replaced.
        makings.append(replacing.document["checksum"])
    return digest(makings)[:16]


class Output(NamedTuple):
    job: Job
    plan: PackPlan
    publication: Publication
    scratch: Scratch
    tag: str
    required: Manifest | None
    """The published pack, where it is being checked or repaired. Every file must match it."""

    def as_replacement(self) -> Output:
        """For a new pack, whose files lie beside those of the required one until it is whole."""
        return self._replace(tag=new_tag(self.job, self.plan, self.required), required=None)

    def journal_names(self) -> None:
        self.publication.note([*self._shard_names(), omissions_name(self.tag)])

    def disk_bytes(self, slots: int) -> int:
        """The local disk that writing will take. Call it once the names are journalled."""
        out = self.publication.out
        present = file_sizes(out)
        missing_sizes = []
        for name, shard in zip(self._shard_names(), self.plan.shards, strict=True):
            size = shard.layout().bytes
            if present.get(name) != size:
                missing_sizes.append(size)
        if isinstance(out, LocalPath):
            return sum(missing_sizes)
        return sum(sorted(missing_sizes)[-2 * slots :])  # Each is removed once it is uploaded.

    def write(self, supply: Supply, workers: Workers) -> Manifest:
        """Writes what is not there yet, and returns the manifest: the required one, if any."""
        if self.required and len(self.required.shards) != len(self.plan.shards):
            raise ContentsDifferError
        shards = self._write_shards(supply, workers)
        omissions = self._write_omissions()
        if self.required:
            return self.required
        return new_manifest(
            self.plan.extents.schema,
            shards,
            fingerprint=self.job.fingerprint,
            options=self.job.options.recorded_recipe(),
            figures=self.plan.figures,
            sources=list(self._source_records()),
            omissions=omissions,
            label_counts=self.plan.label_counts,
        )

    def _shard_names(self) -> list[str]:
        return [shard_name(self.tag, number) for number in range(len(self.plan.shards))]

    def _write_shards(self, supply: Supply, workers: Workers) -> list[ShardRecord]:
        def tasks() -> Iterator[ShardTask]:
            for number, name in enumerate(self._shard_names()):
                yield ShardTask(
                    destination=self.publication.out / name,
                    extents=self.plan.shards[number],
                    tasks=supply.tasks_of(number),
                    required=self.required.shards[number] if self.required else None,
                )

        builder = Builder(self.scratch.shards, supply.device, workers.share.block_bytes)
        rows = [shard.num_rows for shard in self.plan.shards]
        division = Division(supply.most_at_once)
        return workers.run("Packing", builder.build_shard, tasks(), rows, division=division)

    def _write_omissions(self) -> dict[str, object] | None:
        record = None
        path = self.scratch.shards / omissions_name(self.tag)
        if len(self.plan.omitted):
            crc = 0
            with path.open("wb") as file:
                for lines in self.plan.listing():
                    file.write(lines)
                    crc = crc32(lines, crc)
                record = {"name": path.name, "bytes": file.tell(), "crc32": crc}
        if self.required and record != self.required.document["omissions"]:
            raise ContentsDifferError
        if record:
            (self.publication.out / path.name).install(path)
        return record

    def _source_records(self) -> Iterator[dict[str, object]]:
        catalog = self.plan.catalog
        for footer, rows in zip(catalog.footers, catalog.file_rows, strict=True):
            record = footer.file.record() | {"rows": rows}
            if set(self.job.excluding_keys(footer.file)) - footer.columns.keys():
                record["pruned"] = True
            yield record
