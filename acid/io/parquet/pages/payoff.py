"""Whether it pays to look for the pages of a local column, which takes kernels that need seconds to compile.

A process that does not find them in the cache leaves the decoding to pyarrow, until it has read enough to show that
they are needed. So a small query in a fresh container never waits for them.
"""

from functools import cache

from acid.io.parquet.pages.selective import load_kernels
from acid.kernel_cache import is_cached
from acid.tuning import tuning

_values = 0  # that this process could have skipped among


def pays_to_find_pages(values: int) -> bool:
    global _values
    if values < tuning().selective_rows:
        return False
    _values += values
    if _values < tuning().values_before_compiling:
        return _kernels_are_cached()
    load_kernels()
    return True


@cache
def _kernels_are_cached() -> bool:
    return is_cached(load_kernels)
