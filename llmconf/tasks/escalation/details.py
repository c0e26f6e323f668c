"""What a calibrated gate or cascade keeps beside its rule."""

from typing import Self

from llmconf.tasks.spec import Stored


class EscalationDetails(Stored):
    """The facts that say what a bound is about.

    guards       whether its bound is on the proposed tool calls that it lets proceed
    whole_calls  whether those had their arguments
    layout       how recorded answers favour a position, where the promise is confined to questions laid out alike
    labelled_by  the dearer model whose answers stood in for the truth, if one did
    """

    guards: bool = False
    whole_calls: bool = False
    layout: str | None = None
    labelled_by: str | None = None

    @classmethod
    def of(cls, guards: bool, whole_calls: bool, layout: str | None, labelled_by: str | None) -> Self:
        """Make details whose file names a dearer model only if there is one."""
        details = cls(guards=guards, whole_calls=whole_calls, layout=layout)
        return details.model_copy(update={"labelled_by": labelled_by}) if labelled_by else details
