"""A user's Dask DataFrame or LSDB catalog, as partitions that acid's own tasks compute."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import dask
import pyarrow as pa
from dask.optimization import cull
from dask.task_spec import DataNode
from distributed import Future, futures_of, get_client, get_worker, worker_client

from acid.catalog.partitioned import LazyTable, Partition
from acid.errors import ExecutionError
from acid.io import frames


def adapted(given: Any) -> Any:
    """Return a Dask DataFrame or an LSDB catalog as a LazyTable, and anything else as it is."""
    if not ((is_lsdb := frames.is_lsdb(given)) or frames.is_dask(given)):
        return given
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):  # the other methods cannot run within one task
        delayed = given.to_delayed()
    graph = dict(delayed[0].dask) if delayed else {}
    persisted = {future.key for future in futures_of(list(graph.values()))} & graph.keys()
    graph |= {key: DataNode(key, None) for key in persisted}
    partitions = []
    for number, part in enumerate(delayed):
        own = cull(graph, [part.key])[0]
        load = partial(_compute, part.key, own, list(persisted.intersection(own)), is_lsdb)
        partitions.append(Partition(f"partition {number}", load))
    # The first partition with rows is computed now, since Dask's own account of the types is often a guess.
    sample = None if partitions else _as_table(given.compute(), is_lsdb)
    for partition in partitions:
        if (sample := partition.load(())).num_rows:
            break
    assert sample is not None
    table = LazyTable(given, partitions, sample, sample.num_rows * len(partitions))
    if not is_lsdb:
        return table
    about = given.hc_structure.catalog_info
    has_position = {about.ra_column, about.dec_column} <= set(given.columns)
    return table._replace(
        name=given.name,
        position=(about.ra_column, about.dec_column) if has_position else None,
        catalog_type=about.catalog_type,
        default_columns=about.default_columns,
    )


def _compute(key: Any, graph: Mapping[Any, Any], persisted: list[Any], is_lsdb: bool, _: Sequence[str]) -> pa.Table:
    fetched = {name: DataNode(name, value) for name, value in zip(persisted, _fetch(persisted), strict=True)}
    return _as_table(dask.get({**graph, **fetched}, key), is_lsdb)


def _fetch(keys: list[Any]) -> list[Any]:
    """Return partitions that the user has persisted on the cluster."""
    if not keys:
        return []
    try:
        connected: Any = get_worker() and worker_client()
    except ValueError:
        connected = nullcontext(get_client())
    with connected as client:
        if not client.run_on_scheduler(lambda dask_scheduler: all(key in dask_scheduler.tasks for key in keys)):
            raise ExecutionError(
                "The DataFrame is persisted on another cluster than the one that runs this query.",
                "Give that cluster to acid.init(cluster=...), or open the DataFrame before persist().",
            )
        return list(client.gather([Future(key, client) for key in keys]))


def _as_table(frame: Any, is_lsdb: bool) -> pa.Table:
    """LSDB's index is the HEALPix index, which acid works out for itself."""
    return frames.to_table(frame.reset_index(drop=True) if is_lsdb else frame)
