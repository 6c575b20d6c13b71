"""The state behind the page: open projects with their history and background jobs, and each tab's view."""
