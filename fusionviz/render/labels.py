"""Rewords a message for the page, where figures and options go by their labels and not by their keys."""

import re

from fusionviz.generate import TEMPLATES
from fusionviz.project.fuser_options import FUSER_OPTIONS
from fusionviz.render.hardware.fields import FIGURE_LABELS

_SETTINGS = *FUSER_OPTIONS.values(), *(template.settings for template in TEMPLATES.values())
_LABELS = FIGURE_LABELS | {each.name: each.label for settings in _SETTINGS for each in settings}
_QUOTED_OR_KEY = re.compile(r"“.*?”|'[^' ]*'|\b([a-z]+(?:_[a-z]+)+)\b")


def with_labels(message: str) -> str:
    """What the message quotes is the user's own text, and stays."""
    return _QUOTED_OR_KEY.sub(
        lambda found: f"“{_LABELS[found[1]]}”" if found[1] in _LABELS else found[0], message
    )
