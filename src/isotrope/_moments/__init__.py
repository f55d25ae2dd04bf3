"""Mergeable statistics of rows, and the passes that gather them."""
