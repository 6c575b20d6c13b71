"""Fuses named op sequences: `library` has them, `matching` finds them, `choosing` picks among the matches."""

from fusionviz.fusers.patterns.choosing import FUSER

__all__ = ["FUSER"]
