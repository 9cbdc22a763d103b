"""From a logical plan to stages of work units. No Dask; rows are read only to size the work."""
