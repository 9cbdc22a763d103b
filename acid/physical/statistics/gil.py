"""Whether worker processes would finish a query sooner than threads, which take turns at Python's GIL.

Opening a file and choosing its pages is Python's work, and decoding them is not. So threads lose where there are
thousands of files and little to decode in each. The costs are from `tests/benchmarks/serial_share.py`.
"""

from collections.abc import Sequence

import numpy as np

from acid.catalog.memory import TableSource
from acid.catalog.sources import Source, TiledSource
from acid.io.filesystems import locations
from acid.physical.operators.base import AnyOperator
from acid.physical.operators.exchange import Exchange
from acid.physical.operators.join import Join
from acid.physical.partitioning.tile_reads import TileReads
from acid.physical.statistics.transfer import share_of_pages
from acid.plan.nodes import Limit, Scan, descendants
from acid.tuning import tuning

# Seconds with the GIL: for a small file, for any other, and besides for choosing the pages of each of its columns.
_SMALL_FILE, _FILE, _COLUMN = 1e-4, 4e-4, 1.2e-4
# Seconds without it, for each byte of rows: in pages that give only a few of them, and with a match and a save on top.
_PICKED_BYTE, _WHOLE_BYTE = 1e-9, 3e-9
_RESULT_BYTE = 1e-9  # to send from a process to the client
_MOVED_BYTE = 1e-8  # to pass to another process, and be grouped, sorted or joined there
_PROCESS_SLOWDOWN = 1.25  # since its allocators give memory back at once


def processes_win(root: AnyOperator, scans: Sequence[TileReads]) -> bool:
    """Return whether they would save more time than they take to start. In doubt, the estimate favours threads."""
    held, start = sum(map(_gil_seconds, scans)), tuning().process_start_seconds
    may_stop_early = any(isinstance(node, Limit) for node in descendants(root.node))
    sources = (node.source for node in descendants(root.node) if isinstance(node, Scan))
    if held <= start or may_stop_early or not all(map(_any_process_can_read, sources)):
        return False
    movers = (each for each in root.descendants() if isinstance(each, Exchange | Join))
    moved = _MOVED_BYTE * sum(rows.size for mover in movers for rows in mover.inputs)
    spread = _PROCESS_SLOWDOWN * (held + sum(map(_other_seconds, scans)) + moved) / root.resources.threads
    return held > start + _RESULT_BYTE * root.size + spread


def _any_process_can_read(source: Source) -> bool:
    """Return whether the rows are in a local catalog or travel with their task. Others may be in this process alone."""
    if not isinstance(source, TiledSource):
        return isinstance(source, TableSource)
    return locations.is_local(source.tiles.root) and all(
        locations.is_local(margin.tiles.root) for margin in source.margin_caches().usable
    )


def _gil_seconds(scan: TileReads) -> float:
    files = sum(len(numbers) for _, numbers in scan.files())
    if scan.source.rows < tuning().small_file_rows * len(scan.source.sky):
        return files * _SMALL_FILE
    columns = len(scan.reading.columns) if scan.wants_little or scan.scan.terms else 0
    return files * _FILE + len(scan.own.tiles()) * columns * _COLUMN


def _other_seconds(scan: TileReads) -> float:
    source, pixels = scan.source, scan.source.sky[scan.own.tiles()]
    rows = source.rows / max(len(source.sky), 1)
    if not (scan.wants_little and source.healpix and rows >= tuning().small_file_rows):
        return len(pixels) * rows * scan.row_bytes * _WHOLE_BYTE
    shares = share_of_pages(scan.partitioning.sky, pixels, np.full(len(pixels), rows / tuning().page_rows))
    return float(shares.sum()) * rows * scan.row_bytes * _PICKED_BYTE
