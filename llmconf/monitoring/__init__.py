"""Noticing when a guarantee is lost in production."""

from llmconf.monitoring.monitors import monitor
from llmconf.monitoring.results import Monitoring

__all__ = ["Monitoring", "monitor"]
