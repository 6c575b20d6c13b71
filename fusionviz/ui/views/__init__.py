"""The HTML of each part of the page, built from a tab's state."""
