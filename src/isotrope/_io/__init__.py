"""All input and output: containers, file formats, tables and storage."""
