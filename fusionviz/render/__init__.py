"""Turns priced schedules into text, tables, DOT and Plotly figures."""
