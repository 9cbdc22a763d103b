"""Running the stages of a save, and resuming one that was interrupted."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import pyarrow as pa

import acid
from acid.io.filesystems import locations
from acid.physical.planner import Planner, sized_for
from acid.physical.stage import Stage
from acid.runtime.execution import Execution
from acid.sky.ranges import Ranges
from acid.write import index, index_stages, stages
from acid.write.fingerprint import file_versions, fingerprint
from acid.write.journal import Journal
from acid.write.margins import StoredRows
from acid.write.parts import Part

_SIZES = ("threads", "partition_bytes", "task_bytes", "memory_bytes")


class WriteJob:
    """Runs stages that write parts, skipping the partitions that an interrupted run of the same job finished."""

    def __init__(self, execution: Execution, journal: Journal, settings: Any) -> None:
        self._execution, self._journal = execution, journal
        # Other processes may not see a store, such as memory://.
        execution.may_start_processes = locations.is_local(locations.locate(journal.parts))
        room = execution.resources
        resources = sized_for(execution.plan, room)
        job: list[Any] = [fingerprint(execution.plan, settings, acid.__version__), room.partition_bytes]
        job += [getattr(resources, name) for name in _SIZES]
        # The work must be cut as it was before, even on another cluster, unless that no longer fits a worker.
        if (earlier := journal.earlier()) and earlier[0] == job[0] and earlier[1] <= room.task_bytes:
            job = earlier[: len(job)]
        self.file_bytes, self.resources = job[1], replace(room, **dict(zip(_SIZES, job[2:], strict=True)))
        self._job = job
        self.earlier_note = earlier[-1] if earlier else []  # of a save that was interrupted
        self.input_versions = ""

    def plan(self, first_stage: Callable[[Planner], Stage]) -> Stage:
        """Plan the stage that reads the rows. The later ones follow from what it writes."""
        with self._execution.planning(self.resources) as planner:
            stage = first_stage(planner)
        self.input_versions = file_versions(planner.scans)
        return stage

    def begin(self, first: Stage, note: Sequence[Any] = ()) -> list[Part]:
        """Run the first stage. The job's `note` must be the same too, for earlier work to be used."""
        self._journal.begin([*self._job, self.input_versions, _cuts(first), list(note)])
        return self.run(first)

    def planned(self, stage: Callable[[Planner], Stage]) -> Stage:
        with self._execution.planning(self.resources) as planner:
            return stage(planner)

    def run(self, stage: Stage) -> list[Part]:
        """Run the partitions that an interrupted save did not finish, and return the parts of all."""
        done = self._journal.done_before(stage.partitions)
        if len(done) < stage.partitions:
            rest = replace(stages.without_first(stage, len(done)), rows_written=_rows_in)
            with closing(self._execution.run(rest)) as partitions:
                for parts in partitions:
                    self._journal.record(parts)
                    done.append(parts)
                    import_module("hats")  # which the commit needs: it takes a second, best spent while tasks run
        return [part for parts in done for part in parts]

    def run_whole(self, stage: Stage) -> list[Part]:
        """Run a stage that cannot be resumed, since any of its partitions needs all of its input. These come last."""
        if not stage.partitions:
            return []
        with closing(self._execution.run(stage)) as partitions:
            return [part for parts in partitions for part in parts]

    def margin(self, pixels: Ranges, parts: list[Part], radius: float, stored: StoredRows | None = None) -> list[Part]:
        """Write the margin files of these pixels, from the edge rows among `parts` and from a stored margin."""
        edges = stages.of_kind("edge", parts)
        return self.run(stages.write_margins(pixels, edges, radius, self._journal.parts, self.resources, stored))

    def index(self, files: Sequence[index.Keys], key: pa.Field, rows: float) -> list[Part]:
        """Write index files for the keys of these files, which have about so many rows."""
        stage = partial(index_stages.write_index, files, key, rows, self._journal.parts)
        return self.run_whole(self.planned(stage)) if files else []


def _rows_in(parts: list[Part]) -> int:
    """Count rows for the progress bar. Edge rows are copies, so they count only where nothing else does."""
    return sum(part.rows for part in [part for part in parts if part.kind != "edge"] or parts)


def _cuts(stage: Stage) -> str:
    """Return a digest of how the work is cut. That goes by the sizes of files, which a server may fail to give."""
    shape = [(earlier.partitions, list(map(round, earlier.sizes))) for earlier in stage.upstream()]
    return hashlib.sha256(repr(shape).encode()).hexdigest()
