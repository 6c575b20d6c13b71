"""A page of Plotly figures and tables that opens with no network."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

import plotly.graph_objects as go
from plotly.io import templates
from plotly.offline import get_plotlyjs

_STYLE = """
body { max-width: 1200px; margin: 24px auto; padding: 0 16px; font: 14px/1.45 system-ui, sans-serif; }
h1, h2, p { overflow-wrap: anywhere; }
td { white-space: nowrap; }
td.names { min-width: 14em; white-space: normal; overflow-wrap: anywhere; }
.table { overflow-x: auto; }
table { width: 100%; font-size: 12px; border-collapse: collapse; font-variant-numeric: tabular-nums; }
td, th { padding: 3px 8px 3px 0; border-bottom: 1px solid #dde1e6; text-align: left; }
th { color: #5c6570; font-weight: 400; }
"""


def figure_html(figure: go.Figure, name: str) -> str:
    figure.update_layout(template=templates["plotly_white"], margin_b=40)
    options = {"full_html": False, "include_plotlyjs": False, "config": {"displaylogo": False}}
    return str(figure.to_html(default_height="340px", div_id=name, **options))


def table_html(rows: Sequence[Mapping[str, str]]) -> str:
    """Only the first column, which holds names, may break across lines."""
    head = "".join(f"<th>{escape(title[:1].upper() + title[1:])}</th>" for title in rows[0])
    lines = []
    for row in rows:
        lines.append("<tr>")
        for column, text in enumerate(row.values()):
            lines += ['<td class="names">' if column == 0 else "<td>", escape(text), "</td>"]
        lines.append("</tr>")
    return f'<div class="table"><table><tr>{head}</tr>{"".join(lines)}</table></div>'


def page_html(title: str, parts: Iterable[str]) -> str:
    return (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{escape(title)}</title>'
        f'<link rel="icon" href="data:,"><style>{_STYLE}</style><script>{get_plotlyjs()}</script></head>'
        f"<body><h1>{escape(title)}</h1>{''.join(parts)}</body></html>\n"
    )
