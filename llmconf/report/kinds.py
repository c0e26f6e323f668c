"""Telling a gate from other calibrations, without the time that importing every task's code takes."""

from typing import TYPE_CHECKING, TypeGuard

from llmconf.tasks.calibrated import AnyCalibrated

if TYPE_CHECKING:
    from llmconf.tasks.escalation import CalibratedEscalation


def is_gate(calibrated: AnyCalibrated) -> TypeGuard["CalibratedEscalation"]:
    """Tell whether a calibration is a gate, a cascade or a selection within batches."""
    return calibrated.task == "escalation"
