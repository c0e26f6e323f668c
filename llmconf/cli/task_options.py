"""The options of one task, and the task that they describe."""

import inspect
from functools import cache

import click

from llmconf.backends import Usage, backend
from llmconf.cli import options
from llmconf.cli.options import Arguments, Options, comma_separated, option
from llmconf.cli.signatures import options_of
from llmconf.tasks.choice.embedding_settings import settings_of_tiers
from llmconf.tasks.registry import TASKS
from llmconf.tasks.task import AnyTask

# The groups that several commands share, by the parameter of a task that calls for each.
_SHARED = {
    "judge": options.judge,
    "embedder": options.embedder,
    "model": options.model,
    "depends_on": options.depends_on,
}
_TIERS = ("choice", "sampling", "extraction", "pairwise", "rating")
_FOR_EVERY_TIER = {"cache", "max_calls", "dry_run", "usage", "depends_on"}
_OF_EVERY_METHOD = [each.name or "" for each in (*options.method.options, *options.seed.options)]


class TaskOptions:
    """`settings` are arguments of the task's class, `method` of its `calibrate`, and `shared` of other tasks too."""

    def __init__(self, name: str) -> None:
        self.task_type = task_type = TASKS[name].task_type()
        parameters = inspect.signature(task_type.__init__).parameters
        self.settings = options_of(task_type.__init__, inspect.getdoc(task_type), skip=_SHARED)
        self.method = options_of(task_type.calibrate, inspect.getdoc(task_type.calibrate), skip=_OF_EVERY_METHOD)
        self.shared = [group for parameter, group in _SHARED.items() if parameter in parameters]
        if options.model in self.shared:  # which has depends_on
            self.shared = [group for group in self.shared if group is not options.depends_on]

    @property
    def names(self) -> set[str | None]:
        """The names of the options that set up the task."""
        return {each.name for group in (self.settings, *self.shared) for each in group.options}

    def build(self, arguments: Arguments, usage: Usage) -> tuple[AnyTask, Arguments]:
        """The task that the options describe, and the keywords of the call to it."""
        settings = self.settings.given(arguments) | options.depends_on.given(arguments)
        if options.model in self.shared:
            settings |= options.model_settings(arguments, usage)
        groups = (options.reading, options.seed, options.method, self.method)
        keywords = {name: value for group in groups for name, value in group.given(arguments).items()}
        return self._task(settings, arguments), keywords

    def _task(self, settings: Arguments, arguments: Arguments) -> AnyTask:
        return self.task_type(**settings)


class EscalationOptions(TaskOptions):
    """Escalation takes other tasks, so it has their options too."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.settings = Options(
            option(
                "--over",
                type=click.Choice(_TIERS),
                help="What the model does. Default: choice, or for py: what the rows show.",
            ),
            option(
                "--tiers", metavar="A,B,...", callback=comma_separated, help="A cascade of recorded scores, by name."
            ),
            *self.settings.options,
        )
        by_name = {each.name: each for tier in reversed(_TIERS) for each in task_options(tier).settings.options}
        del by_name["tolerance"]  # the gate has an option of that name
        self.shared = [options.later_tiers, Options(*by_name.values()), options.judge, options.embedder, options.model]

    def build(self, arguments: Arguments, usage: Usage) -> tuple[AnyTask, Arguments]:
        task, keywords = super().build(arguments, usage)
        if arguments.get("over") == "extraction":  # which has taken the tolerance, for its numbers
            keywords.pop("tolerance", None)
        return task, keywords

    def _task(self, settings: Arguments, arguments: Arguments) -> AnyTask:
        over = settings.pop("over", "choice")
        inner = task_options(over)
        of_tiers = self.shared[1].given(arguments) | options.judge.given(arguments) | options.embedder.given(arguments)
        if misplaced := sorted(of_tiers.keys() - inner.names):
            other = next(tier for tier in _TIERS if misplaced[0] in task_options(tier).names)
            raise click.UsageError(f"--{misplaced[0].replace('_', '-')} needs --over {other}.")
        own = {name: settings.pop(name, None) for name in ("costs", "depends_on")}
        names = settings.pop("tiers", None)
        later = settings.pop("then", ())
        then_options = settings.pop("then_options", {})
        settings |= inner.settings.given(arguments)
        calls_a_model = bool(later or then_options or settings.keys() - _FOR_EVERY_TIER)
        if names and calls_a_model:
            raise click.UsageError("--tiers names recorded scores, so it takes no model and none of its settings.")
        if names or (over == "choice" and not calls_a_model):
            return super()._task(own | {"task": names}, arguments)
        # Later tiers share the prompt, and not the first one's address, key or precision.
        first = settings | {"depends_on": own["depends_on"]}
        of_the_first = options.model.given(arguments).keys() - _FOR_EVERY_TIER
        common = {name: value for name, value in first.items() if name not in of_the_first}
        others = [common | then_options | {"model": spec} for spec in later]
        only_pipelines = all(each.get("model", "").startswith("py:") for each in (first, *others))
        if only_pipelines and not (of_tiers or arguments.get("over")):  # the rows then say what the task is
            pipelines = [{name: each[name] for name in each.keys() - {"depends_on"}} for each in (first, *others)]
            return super()._task(own | {"task": [backend(**each) for each in pipelines]}, arguments)
        tiers = [inner.task_type(**each) for each in settings_of_tiers([first, *others])]
        return super()._task(own | {"task": tiers}, arguments)


_SPECIAL = {"escalation": EscalationOptions}


@cache
def task_options(name: str) -> TaskOptions:
    return _SPECIAL.get(name, TaskOptions)(name)
