"""Handing a query over to another library, as a Dask DataFrame or an LSDB catalog."""

from __future__ import annotations

from functools import partial
from typing import Any

from acid.api import scratch
from acid.api.interop import convert
from acid.api.query import Query
from acid.errors import ConfigError


def to_dask(query: Query) -> Any:
    """Return a Dask DataFrame with the partitions of the query."""
    from acid.runtime.frames import data_frame  # dask.dataframe takes a while to import

    schema = query.relation.schema
    rows = query.engine.portable_stage(query.plan, query.context)
    to_frame = partial(convert.to_partition, schema=schema)
    return data_frame(rows, query.engine.resources.tuning, to_frame, to_frame(schema.empty_table()))


def to_lsdb(query: Query) -> Any:
    """Return a lazy LSDB catalog of the rows, which the workers save in a temporary directory."""
    try:
        import lsdb
    except ImportError:
        raise ConfigError("to_lsdb needs LSDB.", "Install it with: pip install 'acid-dask[lsdb]'") from None

    query.relation.coordinates("to_lsdb")
    # LSDB's own results go on reading the files after this catalog is dropped, so they last as long as the process.
    path, _ = scratch.save(query, with_margin=True)
    return lsdb.open_catalog(path, columns="all")
