"""Noticing when a guarantee is lost in production, and making the next calibration."""

from llmconf.monitoring.monitors import Monitor, monitor
from llmconf.monitoring.recalibrating import Recalibration, recalibrate
from llmconf.monitoring.results import Monitoring, Period

__all__ = ["Monitor", "Monitoring", "Period", "Recalibration", "monitor", "recalibrate"]
