"""The page: its server, the HTML of each view, and the scripts that run in the browser."""
