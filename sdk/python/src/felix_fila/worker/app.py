"""An application's tasks, and the ways to run them."""

from __future__ import annotations

import asyncio
import pickle
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from .. import _native
from .._waiting import wait
from ..errors import Error, Invalid
from ..options import ClientOptions, QueueSettings, WorkerOptions
from . import signals
from .logs import log
from .outcomes import Handler
from .task import Task

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

H = TypeVar("H", bound=Handler)


class App:
    """Functions that run the jobs of queues. It takes the options of a client."""

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        # A wrong option is refused here, and not when the worker starts.
        _native.Fila(options)
        self._options = options
        self._tasks: dict[str, Task] = {}

    def task(
        self,
        queue: str,
        *,
        concurrency: int = 1,
        processes: bool = False,
        create: bool | QueueSettings = False,
        **options: Unpack[WorkerOptions],
    ) -> Callable[[H], H]:
        """Has a function run the jobs of `queue`, up to `concurrency` at once.

        A return acks the job, with the value as its result, and an exception retries it. An `async`
        function runs on the event loop and a plain one in threads, or either in `processes`. With
        `create`, a missing queue is made, with those settings if any are given.
        """
        if not isinstance(queue, str):
            raise TypeError('a task needs the name of its queue: @app.task("emails")')

        def register(handler: H) -> H:
            if queue in self._tasks:
                raise Invalid(f"the queue {queue} has a task already")
            settings = None if create is False else QueueSettings() if create is True else create
            self._tasks[queue] = Task(queue, handler, concurrency, processes, settings, options)
            return handler

        return register

    def run(self, queues: Collection[str] | None = None) -> None:
        """Runs the tasks, or those of `queues`, in the main thread as `felix-fila worker` does.

        It returns after SIGTERM, once the running jobs are done. Ctrl-C returns them to their
        queues and raises `KeyboardInterrupt`, or ends the process if a task will not let go of it.
        """
        worker = self.running(queues)
        with signals.watched(worker._shutdown):
            asyncio.run(worker._serve(lambda: None))
        if worker._shutdown.is_interrupted():
            raise KeyboardInterrupt

    def running(self, queues: Collection[str] | None = None) -> Worker:
        """Runs the tasks beside the body of a `with` or an `async with`, as in a test."""
        if unknown := set(queues or ()) - self._tasks.keys():
            raise Invalid(f"there is no task for {sorted(unknown)}, only {sorted(self._tasks)}")
        tasks = [task for task in self._tasks.values() if queues is None or task.queue in queues]
        if not tasks:
            raise Invalid("there is no task to run: declare one with @app.task")
        for task in tasks:
            if task.processes:
                _check_importable(task.handler)
        return Worker(tasks, self._options)


def _check_importable(handler: Handler) -> None:
    try:
        pickle.dumps(handler)
    except (pickle.PicklingError, AttributeError, TypeError) as why:
        raise Invalid(f"a task in processes must be a module's own function: {why}") from None


class Worker:
    """Tasks that run until the end of a `with` block. That waits for the running jobs, unless
    it ends with an exception, which returns them to their queues."""

    def __init__(self, tasks: list[Task], options: ClientOptions) -> None:
        self._tasks = tasks
        self._fila = _native.Fila(options)
        self._shutdown = _native.Shutdown()
        self._has_run = False

    async def _serve(self, started: Callable[[], object]) -> None:
        if self._has_run:
            raise Invalid("this worker has run already: call app.running() for another")
        self._has_run = True
        _native.log_to_stderr()
        runs: list[asyncio.Task[None]] = []
        try:
            for task in self._tasks:
                worker = await task.start(self._fila, self._shutdown)
                runs.append(asyncio.create_task(self._run(task, worker)))
            log.info("running the jobs of %s", ", ".join(task.queue for task in self._tasks))
            started()
            await asyncio.wait(runs)
        except BaseException:
            self._shutdown.interrupt()
            raise
        finally:
            await asyncio.gather(*runs, return_exceptions=True)
            await wait(self._fila.close())
        for run in runs:
            run.result()

    async def _run(self, task: Task, worker: _native.Worker) -> None:
        try:
            await task.run(worker)
        except Exception as error:
            # The others finish their jobs and end too, so that a supervisor notices.
            log.error(
                "the task of %s has stopped: %s",
                task.queue,
                error,
                exc_info=not isinstance(error, Error),
            )
            self._shutdown.drain()
            raise

    def _stop(self, failed: bool) -> None:
        if failed:
            self._shutdown.interrupt()
        else:
            self._shutdown.drain()

    async def __aenter__(self) -> Self:
        started = asyncio.get_running_loop().create_future()
        self._serving = asyncio.create_task(self._serve(lambda: started.set_result(None)))
        try:
            await asyncio.wait([started, self._serving], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            self._serving.cancel()
            raise
        if not started.done():
            self._serving.result()
        return self

    async def __aexit__(self, kind: type | None, *exception: object) -> None:
        self._stop(kind is not None)
        await self._serving

    def __enter__(self) -> Self:
        started: Future[None] = Future()
        self._ended: Future[None] = Future()

        def serve() -> None:
            try:
                self._ended.set_result(asyncio.run(self._serve(lambda: started.set_result(None))))
            except BaseException as error:
                (self._ended if started.done() else started).set_exception(error)

        threading.Thread(target=serve, name="felix-fila-worker", daemon=True).start()
        self._await(started)
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        self._stop(kind is not None)
        self._await(self._ended)

    def _await(self, future: Future[None]) -> None:
        try:
            future.result()
        except BaseException:
            self._shutdown.interrupt()
            raise
