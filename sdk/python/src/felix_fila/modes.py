"""Each operation is written once, and is a plain method or a coroutine as its client is."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Coroutine
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, final, overload

from ._native import Call
from ._waiting import block, wait

P = ParamSpec("P")
T = TypeVar("T")


@final
class Blocking:
    """In a type such as `JobHandle[Blocking]`: its calls block the thread."""


@final
class Async:
    """In a type such as `JobHandle[Async]`: its calls are awaited."""


Mode = TypeVar("Mode", bound=Blocking | Async)


class Handle(Generic[Mode]):
    """A client, or something that came from one and has its mode."""

    _mode: type[Mode]

    def __init_subclass__(cls) -> None:
        """A class of one mode gets ordinary methods, which is what mocks and `help` expect."""
        super().__init_subclass__()
        if mode := vars(cls).get("_mode"):
            for name in dir(cls):
                if isinstance(found := inspect.getattr_static(cls, name), operation):
                    setattr(cls, name, found.blocking if mode is Blocking else found.body)

    async def _wait(self, call: Call[T], timeout: float | None = None) -> T:
        return block(call, timeout) if self._mode is Blocking else await wait(call, timeout)

    def _require(self, mode: type[Blocking | Async]) -> None:
        if self._mode is not mode:
            advice = "leave out `async` and `await`" if mode is Async else "use `async` or `await`"
            kind = "a blocking" if mode is Async else "an async"
            raise TypeError(f"this belongs to {kind} client: {advice}")


def finish(body: Coroutine[Any, Any, T]) -> T:
    """Runs an operation of a blocking handle, which never suspends."""
    try:
        body.send(None)
    except StopIteration as returned:
        value: T = returned.value
        return value
    raise AssertionError("a blocking operation awaited something of an event loop")


class operation(Generic[P, T]):
    """Makes an `async def` of a `Handle` a plain method where the handle is blocking."""

    def __init__(self, body: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        @functools.wraps(body)
        def blocking(handle: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return finish(body(handle, *args, **kwargs))

        self.body = body
        self.blocking = blocking

    @overload
    def __get__(self, handle: None, owner: type) -> Callable[..., Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, handle: Handle[Blocking], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, handle: Handle[Async], owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, handle: Handle[Any] | None, owner: type) -> Callable[..., Any]:
        if handle is None:
            return self.body
        return MethodType(self.blocking if handle._mode is Blocking else self.body, handle)
