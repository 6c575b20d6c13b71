"""The words that go with the best next steps, on the page and on the command line."""

from fusionviz.analysis.suggestions import Advice
from fusionviz.cost.results import ScheduleCost
from fusionviz.render.units import count_text

NO_STEP = "No single step saves time."
OVERLAP = "shares ops with a step above"


def extent_sentence(advice: Advice) -> str:
    """Says whether the steps are the best of all edits, or only of those that have been priced."""
    edits = count_text(advice.possible, "edit")
    if advice.is_complete:
        return f"These are the best of {edits}."
    return f"Only {advice.tried:,} of {edits} have been priced, so a better step may be missing."


def fit_text(cost: ScheduleCost) -> str:
    """What a step does for a schedule that does not fit."""
    return "then it fits" if cost.feasible else "still does not fit"
