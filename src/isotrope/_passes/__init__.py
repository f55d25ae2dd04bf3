"""The threaded passes over rows."""
