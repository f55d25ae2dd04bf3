"""Paths and URLs: listing files, noticing changes, and replacing them safely."""
