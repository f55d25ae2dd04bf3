"""`fit`, `Model`, `Moments` and their file format."""
