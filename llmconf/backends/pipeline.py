"""`Pipeline`: the user's own function of a row, as a model."""

import copy
import inspect
import logging
import math
import random
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import nullcontext, redirect_stdout
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Self, Unpack

from llmconf.backends.cache import CallCache
from llmconf.backends.code_digests import PYTHON, code_digests, is_library_file
from llmconf.backends.deadlines import require_time_left, seconds_left
from llmconf.backends.options import BackendOptions, check_backend_options
from llmconf.backends.protocol import Answers, Backend
from llmconf.backends.replies import as_output
from llmconf.backends.requests import Failure, Inputs, Output, Request, RequestKind, Result, Sample
from llmconf.backends.runs import SERVING, Run
from llmconf.backends.settings import check_count
from llmconf.backends.threads import started
from llmconf.backends.usage import CallLimitError, DryRun, Usage
from llmconf.backends.workers import one_by_one, side_by_side
from llmconf.data.cells import column_name
from llmconf.data.tables import Row
from llmconf.errors import BackendError, FingerprintError, InputError, warn
from llmconf.storage.documents import Document, digest
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint, require_match
from llmconf.storage.forks import PerProcess
from llmconf.terminal import printable

PREFIX = "pipeline:"  # of its name in a fingerprint, which is no import path
FAILED = "pipeline_error"
_NO_VERSION = "unversioned"
_FEWEST_ROWS_TO_GIVE_UP = 5  # fewer can all fail by chance, as the rows that reach a cascade's last tier may
_TRIAL_CALLS = 50  # picked at random from a job, which ends if they all fail
_IN_A_JOB = ContextVar("in_a_job", default=False)
_LONGEST_MESSAGE = 300
_LOG = logging.getLogger("llmconf")


class Pipeline(Backend):
    """Your own function of a row, such as a prompt with retrieval, a chain or an agent, to use as a model.

    Args:
        function: It takes a row as a dict, without its labels, and may be async. It returns a text, a number, a dict,
            a pydantic model or a `Reply`. If it raises an exception, the call counts as failed.
        version: Change it whenever the answers may change, as with another index or remote model. A calibration
            refuses another version. Without one, it refuses a function whose code has been edited.
        inputs: The only columns that the function gets. Default: all but the labels.
        concurrency: The most calls at once. With 1, a plain function runs in the caller's thread.
        timeout: The seconds after which a call counts as failed. Default: no limit.
        cache: True, False or a file. Default: on for batch work, and off for serving.
        max_calls: Stop once this many calls are made. A rerun resumes.
        dry_run: Make no call, and end a job with `DryRun`, which holds the number of calls.
        usage: A `Usage` to count the calls into.
    """

    paid = True
    prints_to_stderr = False  # in a job; a command's stdout is for its results
    _draw_type = Output

    def __init__(
        self,
        function: Callable[[Row], object],
        version: str | int | None = None,
        *,
        inputs: Sequence[str] | None = None,
        concurrency: int = 8,
        timeout: float | None = None,
        cache: bool | PathLike | None = None,
        max_calls: int | None = None,
        dry_run: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(cache=cache, max_calls=max_calls, dry_run=dry_run, usage=usage)
        _check_function(function)
        if not isinstance(version, str | int | None) or version == "":
            raise InputError(f"version must be a text such as 'v3', or a whole number; got {version!r}.")
        if isinstance(inputs, str) or (inputs is not None and not inputs):
            raise InputError(f"inputs must be a list of columns, such as ['question']; got {inputs!r}.")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InputError(f"timeout must be more than 0 seconds; got {timeout!r}.")
        self.function = function
        self.name = _name_of(function)
        self.version = None if version is None else str(version)
        self.inputs = None if inputs is None else sorted(set(map(column_name, inputs)))
        self.concurrency = check_count("concurrency", concurrency)
        self.timeout = timeout
        self._cache_setting = cache
        self._slots = PerProcess(partial(threading.BoundedSemaphore, self.concurrency))
        self._logged_errors: set[str] = set()
        self._failed_calls = 0
        self._has_replied = False
        self._has_run_a_job = False
        self._has_used_background_loop = False

    def with_options(self, **options: Unpack[BackendOptions]) -> Self:
        """Return the same pipeline with other settings, such as those of the command line."""
        check_backend_options(options, "py")
        return type(self)(
            self.function,
            self.version,
            inputs=self.inputs,
            concurrency=options.get("concurrency", self.concurrency),
            timeout=options.get("timeout", self.timeout),
            cache=options.get("cache", self._cache_setting),
            max_calls=options.get("max_calls", self.max_calls),
            dry_run=options.get("dry_run", self.dry_run),
            usage=options.get("usage", self.usage),
        )

    @property
    def fingerprint(self) -> Fingerprint:
        """The function's name and version, the columns that it gets, and a hash of its code."""
        return {
            "model": self._model_name,
            "revision": self.version or _NO_VERSION,
            "input_columns": self.inputs,
            "code": f"{PYTHON}:{code_digests(self.function).portable}",
        }

    def require_calibrated(self, calibrated: Document) -> None:
        """Refuse another version. Edited code is refused too, unless a version says that it answers as before."""
        own = self.fingerprint
        code = own.pop("code")
        if is_pipeline(calibrated["model"]) and calibrated["revision"] != own["revision"]:
            if self.version is None:
                raise FingerprintError(
                    f"The calibration is for the version {calibrated['revision']!r}, and {self.name} has none. Pass "
                    "the Pipeline that has that version, in place of its function. py:MODULE:NAME can name one too."
                )
            raise FingerprintError(
                f"The pipeline {self.name} has the version {own['revision']!r}, and the calibration is for "
                f"{calibrated['revision']!r}. A guarantee holds only for what was calibrated: calibrate again."
            )
        require_match(calibrated, own, "The model", "the one that was calibrated")
        if code == calibrated["code"]:
            return
        if calibrated["model"] != self._model_name:  # a version vouches for the edits of one function
            raise FingerprintError(
                f"The calibration is for the {calibrated['model'].replace(':', ' ', 1)}, and this is {self.name}, with "
                "other code. Pass the one that was calibrated, or calibrate again."
            )
        if not calibrated["code"].startswith(f"{PYTHON}:"):
            if self.version is None:
                warn(f"{self.name} was calibrated under another Python, so an edit would not show. Give it a version.")
            return
        edited = f"The code of {self.name}, or a value that it uses, has changed since it was calibrated."
        if self.version is None:
            raise FingerprintError(
                f"{edited} Calibrate again. To allow edits that change no answer, calibrate with "
                "Pipeline(function, version=...)."
            )
        warn(f"{edited} If it may answer differently, change its version and calibrate again.")

    def supports(self, kind: RequestKind) -> bool:
        return kind == "sample"

    def estimate(self, requests: Sequence[Request]) -> DryRun:
        return DryRun(Usage(calls=len(requests)), "The tokens that a pipeline spends are not known.")

    def answer(self, requests: Sequence[Request], run: Run = SERVING) -> list[Result]:
        """Answer calls. A job in which every row fails ends with the function's own error."""
        before = _IN_A_JOB.set(run.cache)
        try:
            with redirect_stdout(sys.stderr) if run.cache and self.prints_to_stderr else nullcontext():
                results = super().answer(requests, run)
        finally:
            _IN_A_JOB.reset(before)
        rows = sum(isinstance(request, Sample) and request.number == 0 for request in requests)
        raised = [result for result in results if isinstance(result, _Raised)]
        if run.cache and rows >= _FEWEST_ROWS_TO_GIVE_UP and len(raised) == len(results):
            raise BackendError(f"{self.name} failed on every row. {raised[0].description}") from raised[0].error
        return results

    def calls_left(self, cached: bool) -> int:
        try:
            return super().calls_left(cached)
        except CallLimitError as limit:
            if cached and self._failed_calls:
                retried = f"It will first try the {self._failed_calls:,} that failed again, so allow more than those."
                limit.args = (f"{limit} {retried}",)
            raise

    def compute(self, requests: Sequence[Request]) -> Iterator[Answers]:
        if self.concurrency == 1 or len(requests) == 1:
            return one_by_one(self._call, requests)
        if _IN_A_JOB.get() and not self._has_replied and len(requests) > _TRIAL_CALLS:
            return self._on_trial(requests)
        return side_by_side(self._call, requests, self.concurrency)

    def __repr__(self) -> str:
        return f"Pipeline({self.name}, version={self.version!r})"

    @property
    def _model_name(self) -> str:
        return PREFIX + self.name

    def _on_trial(self, requests: Sequence[Request]) -> Iterator[Answers]:
        """Start with some calls picked at random, since the first rows of a sorted file may all fail alike."""
        trial = random.Random(0).sample(requests, _TRIAL_CALLS)
        not_failed = set(trial)
        for answers in side_by_side(self._call, list(dict.fromkeys([*trial, *requests])), self.concurrency):
            yield answers
            raised = {request: result for request, result in answers.items() if isinstance(result, _Raised)}
            not_failed -= raised.keys()
            if not (not_failed or self._has_replied):
                failure = next(iter(raised.values()))
                raise BackendError(
                    f"{self.name} failed on every row that was tried. {failure.description}"
                ) from failure.error

    def _prepare(
        self, requests: Sequence[Request], cache: CallCache | None
    ) -> tuple[dict[Request, Result], list[Request]]:
        if not all(isinstance(request.context, Inputs) for request in requests):
            raise InputError(
                f"{self.name} is a pipeline, which answers rows and takes no prompt of llmconf's. This needs a "
                "language model, such as hf:NAME or openai:NAME."
            )
        if cache:  # taken anew for each job, since a notebook can change a prompt under the same function
            self.cache_scope = digest([self._model_name, self.version, PYTHON, code_digests(self.function).local]).hex()
        found, missing = super()._prepare(requests, cache)
        if found and self.version is None and not self._has_run_a_job:
            _LOG.warning(
                f"Reusing {len(found):,} cached replies of {self.name}, whose code is unchanged. If a file, an index "
                "or a model behind it has changed, give it a version, or use --no-cache (cache=False in Python)."
            )
        self._has_replied |= bool(found)
        self._has_run_a_job |= cache is not None
        return found, missing

    def _keep(self, answers: Answers, cache: CallCache | None) -> None:
        """Also log each kind of error when it first comes, so that a long job that fails can be stopped early."""
        super()._keep(answers, cache)
        self._has_replied |= any(isinstance(result, Output) for result in answers.values())
        for failure in (result for result in answers.values() if isinstance(result, _Raised)):
            self._failed_calls += 1
            if failure.kind not in self._logged_errors:
                self._logged_errors.add(failure.kind)
                _LOG.warning(f"A call to {self.name} counts as failed. {failure.description}")

    def _call(self, call: Request) -> Result:
        assert isinstance(call.context, Inputs)
        row = call.context.row
        with self._slots.get():
            require_time_left()
            try:
                return as_output(copy_context().run(self._run, _Row(copy.deepcopy(row))))
            except Exception as error:  # the user's code can fail in any way
                require_time_left()
                return _Raised.of(error, row)

    def _run(self, row: Row) -> object:
        if self.timeout is None or inspect.iscoroutinefunction(self.function):
            returned = self.function(row)
        else:
            returned = _within(self.timeout, partial(self.function, row))
        if not inspect.isawaitable(returned):
            return returned
        from llmconf.backends import event_loops

        # Clients that have connected on the background loop, as in calibration, would fail on any other.
        loop = None if self._has_used_background_loop else event_loops.callers_loop()
        self._has_used_background_loop = loop is None
        return event_loops.wait_for(returned, min(self.timeout or math.inf, seconds_left()), loop)


def is_pipeline(model: str | None) -> bool:
    """Tell whether the `model` of a fingerprint is a pipeline."""
    return model is not None and model.startswith(PREFIX)


class _Raised(Failure):
    """A call that raised an exception. `kind` is the exception's type and the user's line that it came from."""

    error: Exception
    kind: str
    description: str

    @classmethod
    def of(cls, error: Exception, row: Row) -> Self:
        frames = traceback.extract_tb(error.__traceback__)
        frames[:] = [frame for frame in frames if not is_library_file(frame.filename)]
        where = f" in {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        failure = cls(FAILED)
        failure.error = error
        failure.kind = type(error).__name__ + where
        message = printable(str(error)[:_LONGEST_MESSAGE].rstrip("."))
        failure.description = f"It raised {failure.kind}: {message}." if message else f"It raised {failure.kind}."
        if isinstance(error, KeyError):
            failure.description += f" Its row has no labels, and has the keys: {', '.join(row) or 'none'}."
        elif "thread" in message.lower():
            failure.description += " Calls run in several threads, unless the pipeline has concurrency=1."
        return failure


class _Row(dict[str, object]):
    """A row whose columns, which are read in lower case, are also found as the data spells them."""

    def __missing__(self, name: str) -> object:
        if name not in self:
            raise KeyError(name)
        return self[column_name(name)]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or super().__contains__(column_name(name))

    def get(self, name: str, default: object = None) -> object:
        return self[name] if name in self else default  # noqa: SIM401


def _within(timeout: float, work: Callable[[], object]) -> object:
    """Wait so long for a function. A thread cannot be stopped, so one that is late is left to finish unheard."""
    outcome = started(work)
    if not wait([outcome], timeout).done:
        raise TimeoutError(f"it took more than {timeout:g} seconds")
    return outcome.result()


def _check_function(function: object) -> None:
    if not callable(function):
        advice = " For a chain, pass chain.invoke." if hasattr(function, "invoke") else ""
        raise InputError(f"A Pipeline takes a function of a row; got {type(function).__name__}.{advice}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"{_name_of(function)} yields its reply in pieces. Join them, and return the whole reply.")
    try:
        inspect.signature(function, follow_wrapped=False).bind({})
    except TypeError as error:
        raise InputError(f"{_name_of(function)} must take one argument, the row as a dict: {error}.") from None
    except ValueError:  # a built-in function need not have a signature
        return


def _name_of(function: object) -> str:
    named = function.func if isinstance(function, partial) else function
    return str(getattr(named, "__name__", type(named).__name__))
