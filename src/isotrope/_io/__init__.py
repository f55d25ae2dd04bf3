"""Sources of rows and writers of results, one file per format."""
