"""Pictures and words for priced schedules: DOT, layout, Plotly figures and the canvas's views."""
