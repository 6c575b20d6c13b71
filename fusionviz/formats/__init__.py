"""One file a format. `reading` recognises a file by its content."""
