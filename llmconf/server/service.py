"""A calibration file in service: the routers that use it, and taking up the file again when it changes."""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from llmconf.backends.cache import default_path
from llmconf.backends.event_loops import in_thread
from llmconf.backends.threads import started
from llmconf.errors import InputError, option
from llmconf.monitoring import Monitor
from llmconf.routing import Decision, ReviewQueue, Router
from llmconf.server.batching import Batcher
from llmconf.server.metrics import ServerMetrics
from llmconf.storage.files import PathLike, check_output
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.escalation.adapter import EscalationAdapter
from llmconf.tasks.predictions import Prediction
from llmconf.terminal import printable

Loader = Callable[[Path], AnyCalibrated]
Deadline = float | Literal["auto"] | None

_USUAL_DEADLINE_SECONDS = 10.0
_LOOK_EVERY_SECONDS = 0.5
_TRIAL_TEXT = "Hello."


@dataclass(frozen=True)
class RoutingSettings:
    """What a `Router` is given beside its calibration."""

    queue: ReviewQueue | None = None
    log: PathLike | None = None
    deadline: Deadline = "auto"
    choices: Sequence[str] = ()
    min_retention: float | None = None
    max_width: float | None = None


class Service:
    """What the routes work with. `refused_file` says why the file on disk is not the calibration in use, if it is not.

    `predicting` decides as `routing` does, and stores nothing.
    """

    def __init__(self, path: PathLike, load: Loader, settings: RoutingSettings) -> None:
        self._path = Path(path).absolute()
        self._load = load
        self._seen = _state_of(self._path)  # before it is read, so that no change is missed
        calibrated = load(Path(path))
        if settings.log is not None:
            check_output(settings.log, [path, settings.queue and settings.queue.path])
        if settings.choices and settings.queue is None:
            raise InputError(f"{option('choices')} is what reviewers choose from, so it needs {option('queue')}.")
        deadline = settings.deadline
        if deadline == "auto" and calibrated.adapter.models:
            deadline = _USUAL_DEADLINE_SECONDS
        self.router: Router[Prediction] = Router(
            calibrated,
            settings.queue or _leave_to_the_caller,
            log=settings.log,
            deadline=deadline,
            choices=settings.choices,
            min_retention=settings.min_retention,
            max_width=settings.max_width,
        )
        # In this thread, torch would keep idle threads for ever, and then share the cores among them too.
        started(partial(_warm_up, calibrated)).result()
        self.metrics = ServerMetrics()
        route_many = partial(self.router.route_many, return_errors=True, sync=False)
        self.routing = Batcher(self.router, route_many, self.metrics.batch_rows.observe)
        self.predicting = Batcher(self.router, self.router.preview, self.metrics.batch_rows.observe)
        self.monitor = self._new_monitor()
        self.refused_file: str | None = None

    @property
    def calibrated(self) -> AnyCalibrated:
        return self.router.calibrated

    def without_folders(self, message: str) -> str:
        """Return a message as clients and reviewers get it. It names the server's files, and not where they are."""
        queue = self.router.queue
        files = (self._path, self.router.log, queue and queue.path, default_path().absolute())
        folders = {f"{file.parent}{os.sep}" for file in files if file and file.parent.name}
        for folder in sorted(folders, key=len, reverse=True):
            message = message.replace(folder, "")
        return message

    async def follow_the_file(self) -> None:
        """Take up the file whenever it has changed and then stayed the same for a moment, as after a slow copy."""
        earlier = self._seen
        while True:
            await asyncio.sleep(_LOOK_EVERY_SECONDS)
            state = _state_of(self._path)
            if state == earlier and state != self._seen:
                self._seen = state
                await in_thread(self._take_up_the_file)
            earlier = state

    def _take_up_the_file(self) -> None:
        try:
            self._replace_with(self._load(self._path))
        except Exception as error:  # whatever is wrong with the new file, the earlier calibration must go on serving
            cause = str(error) or type(error).__name__
            self.refused_file = self.without_folders(cause)
            self.metrics.reloads.labels("refused").inc()
            tell(f"Warning: the calibration {self.calibrated.calibration_id} stays in use. {cause}")
        else:
            self.refused_file = None

    def _replace_with(self, calibrated: AnyCalibrated) -> None:
        if calibrated.calibration_id == self.calibrated.calibration_id:
            return
        if calibrated.task != self.calibrated.task:
            raise InputError(
                f"{self._path.name} is now for the task {calibrated.task}, and clients expect {self.calibrated.task}. "
                "To change the task, start the server again."
            )
        _warm_up(calibrated)
        self.router.take_up(calibrated)
        self.monitor = self._new_monitor()
        self.metrics.reloads.labels("taken").inc()
        tell(f"Now serving the calibration {calibrated.calibration_id}. {self.router.guarantee}")

    def _new_monitor(self) -> Monitor | None:
        router = self.router
        return Monitor(router.calibrated, router.log, router.queue) if router.log or router.queue else None


def tell(message: str) -> None:
    with suppress(OSError):  # stderr may be a file on the disk that is full
        print(printable(message), file=sys.stderr, flush=True)


def _leave_to_the_caller(decision: Decision[Prediction]) -> None:
    """Without a queue, an escalation is the client's to handle."""


def _state_of(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _warm_up(calibrated: AnyCalibrated) -> None:
    """Open the models now, so that a wrong setting shows at once and no request waits for weights to load."""
    adapter = calibrated.adapter
    for each in adapter.tiers if isinstance(adapter, EscalationAdapter) else [adapter]:
        if each.live and each.spec.model:
            each.backend()
    has_local_models_only = adapter.models and Router(calibrated, _leave_to_the_caller).prefers_batches
    if not has_local_models_only:  # a trial would cost money, or run the user's pipeline
        return
    row = {"question": _TRIAL_TEXT, "context": _TRIAL_TEXT, "response": _TRIAL_TEXT}
    row |= dict.fromkeys(filter(None, [calibrated.provenance.group_by, *adapter.variables]), _TRIAL_TEXT)
    for trial in (row, row | {"choices": ["yes", "no"]}):
        with suppress(InputError):  # it wants other rows, such as recorded scores
            calibrated.predict_row(trial)
            return
