"""`Rows`, the contract between sources of data and passes over them, and its adapters."""
