"""Intervals, regions and distributions around forecasts."""
