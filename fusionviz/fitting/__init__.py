"""Fits a device's constants to a table of measured times."""
