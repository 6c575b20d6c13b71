"""Automatic fusers: one file each, and the table that names them."""
