"""Readers and writers of the files that fusionviz itself defines, with one module for each format."""
