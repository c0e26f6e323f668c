"""A verdict on a calibration, its plots, and one page that a reviewer can sign off."""

from typing import TYPE_CHECKING

from llmconf import lazy

if TYPE_CHECKING:
    from llmconf.report.reports import Report

__all__ = ["Report"]

if not TYPE_CHECKING:
    __getattr__ = lazy.on_first_use(__name__, {"reports": ("Report",)})
