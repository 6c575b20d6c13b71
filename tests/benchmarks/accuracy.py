"""Prices against public timings of real kernels and models, by two-fold cross-validation.

The constants are fitted to half the timings and price the other half, and then the halves change places.
`python -m tests.benchmarks.accuracy docs/pictures/accuracy.png` also draws the plot.
"""

import sys
import zlib

import numpy as np

from fusionviz.render.units import markdown_table
from tests.support.measured import FIRST_SET, all_timings
from tests.support.refit import fitted_presets, with_borrowers_errors
from tests.support.scores import median_error, scored, targets

_SETS = {"first": "first set", "kernels": "wider set", "pairs": "pairs", "collectives": "collectives"}
_PROFILE_FOLDS = {"vit": 0, "owlv2": 0, "qwen": 1}


def _fold(row):
    """The two rows of a pair stay together, and so do all the profiles of one model."""
    if row.source in _PROFILE_FOLDS:
        return _PROFILE_FOLDS[row.source]
    return zlib.crc32((row.pair or row.place).encode()) % 2


def cross_validated(rows):
    """Each row's score, with constants and bands that were fitted without it."""
    scores = []
    for fold in (0, 1):
        known = [row for row in rows if _fold(row) != fold]
        devices, offsets = fitted_presets(known)
        devices = with_borrowers_errors(devices, offsets, known)
        scores += scored([row for row in rows if _fold(row) == fold], devices.__getitem__, offsets)
    return scores


def breakdown(scores, table):
    """By family and device: the median error, and the number of rows."""
    own = [each for each in scores if each.row.table == table]
    families, gpus = (sorted({getattr(each.row, name) for each in own}) for name in ("family", "gpu"))

    def cell(family, gpu):
        chosen = [each for each in own if family in (each.row.family, "all") and gpu in (each.row.gpu, "all")]
        return f"{median_error(chosen):.0%} ({len(chosen)})" if chosen else ""

    return [
        {"Family": family} | {gpu: cell(family, gpu) for gpu in (*gpus, "all")}
        for family in (*families, "all")
    ]


def draw(scores, path):
    import plotly.express as px

    from tests.support.browser import open_browser

    shown = [each for each in scores if each.row.can_be_fitted and each.row.table != "models"]
    data = {
        "measured, µs": [1e6 * each.row.seconds for each in shown],
        "predicted, µs": [1e6 * each.seconds for each in shown],
        "timings": [_SETS.get(each.row.table, "profiles") for each in shown],
    }
    figure = px.scatter(
        data | {"gpu": [each.row.gpu for each in shown]},
        *list(data),
        facet_col="gpu",
        facet_col_wrap=4,
        log_x=True,
        log_y=True,
        opacity=0.75,
        render_mode="svg",
        template="plotly_white",
    )
    ends = np.array([1.5, 4e5])
    for factor, dash in ((1, "solid"), (0.7, "dot"), (1.3, "dot")):
        line = {"color": "grey", "width": 1, "dash": dash}
        figure.add_scatter(
            x=ends, y=factor * ends, mode="lines", line=line, showlegend=False, row="all", col="all"
        )
    figure.update_traces(marker_size=5).update_xaxes(dtick=1).update_yaxes(dtick=1)
    figure.for_each_annotation(lambda title: title.update(text=title.text.removeprefix("gpu=")))
    with open_browser() as browser:
        page = browser.new_page()
        page.set_viewport_size({"width": 1000, "height": 600})
        page.set_content(figure.to_html(default_height="580px", config={"staticPlot": True}))
        page.wait_for_selector(".point")
        page.screenshot(path=path)


def print_table(plot=None):
    if not FIRST_SET.exists():
        print(f"The accuracy benchmark is skipped, since {FIRST_SET} is missing.")
        return 0
    scores = cross_validated(all_timings())
    rows = [
        {"Measure": what, "Result": result, "Target": target, "": "" if is_met else "missed"}
        for what, result, target, is_met in targets(scores)
    ]
    for table in (rows, *(breakdown(scores, name) for name in ("first", "kernels", "models"))):
        print("", markdown_table(table), sep="\n")
    if plot:
        draw(scores, plot)
    return sum(bool(row[""]) for row in rows)


if __name__ == "__main__":
    sys.exit(bool(print_table(*sys.argv[1:])))
