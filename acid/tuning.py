"""The thresholds at which acid changes from one way of doing something to another. No answer depends on them.

A query carries one `Tuning` to its planner and to each of its tasks. The tests shrink it, so that small queries take
the paths that are meant for large ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Reading Parquet
    small_file_rows: int = 50_000  # a smaller file is decoded whole and filtered, together with its neighbours
    small_file_bytes: int = 8 << 20  # unless its first row group is larger than this
    coalesced_bytes: int = 8 << 20  # of small files that are decoded in one call: more would not stay in the cache
    mapped_bytes: int = 1 << 20  # a smaller file is quicker to copy from than to lease and map
    narrow_sky_share: float = 0.3  # below this share of a row group's sky, rows are first picked by HEALPix index
    selective_rows: int = 10_000  # a smaller row group is decoded in less time than it takes to find its pages
    values_before_compiling: int = 20_000_000  # pyarrow decodes these in a tenth of the time that compiling takes
    sparse_share: float = 0.25  # below this share of the rows, decoding single numbers beats decoding their pages
    skipping_share: float = 0.6  # above this share of the pages, copying them costs more than skipping saves
    large_dictionary_bytes: int = 32 << 10  # a larger dictionary page is read only once a page is seen to need it
    indexed_tail_bytes: int = 192 << 10  # asked first of a few remote files, to get the page index with the footer
    remote_whole_bytes: int = 512 << 10  # fewer bytes of a remote file are fetched at once: choosing costs round trips
    remote_rows_at_once: int = 1 << 21  # the row groups of a remote file share their round trips, up to this many rows
    dictionary_value_bytes: float = 2  # text that is stored in fewer bytes a row is tested once for each value

    # Table files
    whole_file_bytes: int = 64 << 20  # a smaller file is read at once: rows in memory are quicker to match
    typed_text_bytes: int = 256 << 20  # up to this much text, `open` reads every cell to choose the columns' types
    text_head_bytes: int = 128 << 10  # and past that, only so much of each file

    # Remote files
    host_requests: int = 64  # in flight to one host from one process: enough to fill a fast link with single pages
    waiting_tasks: int = 32  # that may wait for servers in one process, while other tasks use their cores
    waiting_bytes: int = 64 << 20  # that those may have asked for in all: more would not fill the link any further
    least_gap_bytes: int = 16 << 10  # ranges this close always share a request, which costs more CPU than these bytes
    largest_gap_bytes: int = 1 << 20  # and ranges further apart never do, however fast and distant the server
    download_piece_bytes: int = 2 << 20  # of a plain copy, which loses the pieces in flight when it is interrupted
    listed_files: int = 200  # from this many wanted in a folder of up to 10,000, listing it beats asking about each
    request_bytes: int = 8 << 20  # a longer range goes faster over several connections, and a retry repeats less

    # Crossmatching
    prefilter_ratio: float = 3  # past this many probes for each indexed row, a bitmap prefilter pays
    crowd_pairs: int = 1 << 12  # a search that expects fewer pairs than this is never narrowed
    crowd_pairs_per_row: float = 1.2  # past this for each left row, contiguous cells find the nearest sooner
    kd_tree_pairs_per_row: int = 12  # past this many candidates for each partner wanted, a k-d tree is quicker
    kd_tree_pairs: int = 1 << 16  # and past this many in all, which covers the cost of building the tree
    cheap_reread_share: float = 0.1  # the extra time that is worth spending to avoid a margin cache with no record
    spot_checked_pixels: int = 4  # of those newer than a margin cache; after a copy all may be, and each is a read

    # Joins, aggregates, sorts and windows
    first_table_bits: int = 12  # a hash table starts with 2 to this many slots, which stay in the nearest cache
    cached_table_bits: int = 19  # and with more than this, it is filled and searched by radix partitioning
    sorted_groups: int = 100_000  # up to this many groups are put in key order, which then costs next to nothing
    bracket_rows: int = 500_000  # past this many, a sample that brackets the quantiles pays for its round of tasks
    bracket_samples: int = 500  # that the average group needs, or too many of its values would be in the bracket
    bracket_share: float = 1.0  # of the values; brackets that together keep more cost more than moving the rows
    bracket_sigmas: float = 8  # to each side; by Hoeffding's bound a quantile is outside less than once in 1e13 times
    short_frame_rows: int = 8  # shorter window frames are quicker to sort one by one than to keep in a tree
    outline_segments: int = 1024  # of a range's values, for a running quantile: with fewer, more values must be sent
    top_k_sample_ratio: int = 64  # past this many rows for each one wanted, a sample sets a first threshold
    page_rows: int = 20_000  # the usual length of a page; a top-K looks at statistics if it can skip half of the pages
    top_k_filter_ratio: int = 8  # pages that it then reads for each row wanted, if a filter may drop their best rows
    late_materialization_ratio: float = 4  # a top-K whose rows are this many times its key reads the key first

    # Planning
    shuffle_fan: int = 32  # a task's inputs or outputs in a shuffle, so that tasks grow as n log n and not n squared
    process_start_seconds: float = 2  # that worker processes must save over threads, to be started for a query
    id_list_rows: int = 200_000  # the keys of a table up to this long become a filter on the catalog that it joins


_current: ContextVar[Tuning] = ContextVar("tuning")
_DEFAULT = Tuning()


def tuning() -> Tuning:
    """Return the thresholds of the query that is being planned or run."""
    return _current.get(_DEFAULT)


@contextmanager
def tuned(thresholds: Tuning) -> Iterator[None]:
    token = _current.set(thresholds)
    try:
        yield
    finally:
        _current.reset(token)
