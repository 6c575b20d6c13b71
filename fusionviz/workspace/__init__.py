"""One user's work: the project, its history, the selection, and the commands that change them."""
