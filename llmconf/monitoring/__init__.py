"""Noticing when a guarantee is lost in production."""

from llmconf.monitoring.monitors import Monitor, monitor
from llmconf.monitoring.results import Monitoring, Period

__all__ = ["Monitor", "Monitoring", "Period", "monitor"]
