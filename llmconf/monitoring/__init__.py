"""Keeping a guarantee in production, and noticing when it is lost."""

from llmconf.monitoring.backtests import Backtest, backtest
from llmconf.monitoring.monitors import monitor
from llmconf.monitoring.online import Online
from llmconf.monitoring.results import Monitoring
from llmconf.monitoring.state_files import OnlineFile
from llmconf.monitoring.streams import IssuedInterval, IssuedSet

__all__ = ["Backtest", "IssuedInterval", "IssuedSet", "Monitoring", "Online", "OnlineFile", "backtest", "monitor"]
