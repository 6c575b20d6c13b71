"""The best next steps for a schedule.

`candidates` lists the edits that are worth trying, `titles` names them, and `ranking` prices them and
picks the few that are shown.
"""

from fusionviz.analysis.suggestions.ranking import Advice, Suggestion, refined_advice, suggest

__all__ = ["Advice", "Suggestion", "refined_advice", "suggest"]
