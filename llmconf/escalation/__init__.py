"""Handing uncertain cases to someone else."""

from llmconf.escalation.router import Decision, Router

__all__ = ["Decision", "Router"]
