"""Readers and writers, one module for each file format. `document` recognises a file by its content."""
