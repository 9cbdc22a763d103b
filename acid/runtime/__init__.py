"""Stages to a Dask graph, and its results back. The only package that imports Dask."""
