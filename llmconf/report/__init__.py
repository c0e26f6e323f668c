"""Plots, and one page that a reviewer can sign off."""

from llmconf.report.reports import Report

__all__ = ["Report"]
