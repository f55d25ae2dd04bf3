"""Rows that lie on a Dask cluster. Only data or options that call for Dask import this."""
