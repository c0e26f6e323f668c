"""Calibration that adapts as outcomes arrive."""

from llmconf.online.backtests import Backtest, backtest
from llmconf.online.online import Online
from llmconf.online.state_files import OnlineFile
from llmconf.online.streams import IssuedInterval, IssuedSet

__all__ = ["Backtest", "IssuedInterval", "IssuedSet", "Online", "OnlineFile", "backtest"]
