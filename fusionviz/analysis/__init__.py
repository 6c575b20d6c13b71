"""Figures worked out from priced schedules."""
