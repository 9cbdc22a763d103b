"""From a logical plan to stages of work units. No Dask, and no rows read."""
