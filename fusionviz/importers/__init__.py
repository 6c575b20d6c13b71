"""Readers of models that other programs wrote. `document` recognises any file by its content."""
