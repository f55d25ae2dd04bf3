"""Arrays, frames, tensors, streams and Dask collections as `Rows`."""
