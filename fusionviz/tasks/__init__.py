"""What both the command line and the page do with a project: open, export, sweep, time and deploy it."""
