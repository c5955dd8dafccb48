"""In a host: one instance of the environment's class for each episode."""

import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from copy import deepcopy
from typing import Any, cast

from verlc.core.errors import InputError
from verlc_runtime.rewards.calls import brief
from verlc_runtime.rewards.loading import load_function, user_code
from verlc_runtime.rewards.workers import die_with_parent
from verlc_runtime.tools.protocol import CLOSE, HostSettings, Loaded, Request, Result, Work, finite_reward, plain

LONGEST_OBSERVATION = 500_000
OFFERED = ("seed", "messages", "ground_truth", "data_source", "extra_info")


class Environments:
    stops_calls = True

    def __init__(self, settings: HostSettings, stack: ExitStack) -> None:
        die_with_parent()
        reference, self._config = settings.options["reference"], settings.options["config"]
        found = load_function(reference, settings.sources.get(reference), settings.key)
        stack.enter_context(user_code(found.file))
        self._class = cast(Any, found.call)
        if missing := [name for name in ("reset", "step") if not callable(getattr(self._class, name, None))]:
            raise InputError(
                f"{found} has no method `{missing[0]}`", "an environment is a class with `reset` and `step`"
            )
        with found.running(f"`{settings.key}_config`", "give the keyword arguments that its `__init__` takes"):
            inspect.signature(self._class).bind(**self._config)
        reset = inspect.signature(self._class.reset)
        takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in reset.parameters.values())
        self._wanted = [name for name in OFFERED if takes_all or name in reset.parameters]
        with found.running("the arguments of `reset`", f"`reset` may take any of {', '.join(OFFERED)}"):
            reset.bind(None, **dict.fromkeys(self._wanted))
        sources = {} if found.source is None else {reference: found.source}
        self._loaded = Loaded(identities={settings.key: found.identity}, sources=sources)
        self._instances: dict[str, Any] = {}
        self._threads: dict[str, ThreadPoolExecutor] = {}
        """An instance stays on one thread, which its database connection may need."""

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Loaded]:
        yield self._loaded

    def work(self, request: Request) -> Work:
        episode = request.episode
        if request.name == CLOSE:
            close = getattr(self._instances.pop(episode, None), "close", lambda: None)
            return _work(close, close, lambda _: Result(), self._threads.pop(episode, None))
        if request.name == "step":
            step = self._instances[episode].step
            return _work(step, lambda: step(request.arguments), _stepped, self._threads[episode])

        def reset() -> Any:
            self._instances[episode] = instance = self._class(**deepcopy(self._config))
            return instance.reset(**{name: request.arguments[name] for name in self._wanted})

        self._threads[episode] = ThreadPoolExecutor(1)
        return _work(self._class.reset, reset, _opened, self._threads[episode])


load = Environments


def _work(
    method: Any, call: Callable[[], Any], read: Callable[[Any], Result], thread: ThreadPoolExecutor | None
) -> Work:
    async def awaiting() -> Result:
        return read(await call())

    return (
        Work(awaiting, is_async=True)
        if inspect.iscoroutinefunction(method)
        else Work(lambda: read(call()), thread=thread)
    )


def _opened(value: Any) -> Result:
    observation, info = value if isinstance(value, tuple) and len(value) == 2 else (value, None)
    return Result(_observation(observation), extra_fields=_fields(info))


def _stepped(value: Any) -> Result:
    match value:
        case tuple([observation, reward, done]):
            info = None
        case tuple([observation, reward, done, info]):
            pass
        case tuple([observation, reward, terminated, truncated, info]):
            done = terminated or truncated
        case _:
            raise TypeError(f"`step` returned {brief(value)}, not (observation, reward, done)")
    if observation is None and not done:
        raise TypeError("`step` returned no observation, although the episode is not done")
    return Result(None if done else _observation(observation), finite_reward(reward), bool(done), _fields(info))


def _fields(info: Any) -> dict[str, Any]:
    if not isinstance(info, Mapping | None):
        raise TypeError(f"the `info` is {brief(info)}, not a dict")
    return dict(plain(info or {}))


def _observation(value: Any) -> str | list[dict[str, Any]] | None:
    if value is None:
        return None
    messages = [{"role": "user", "content": value}] if isinstance(value, str) else value
    if not (messages and isinstance(messages, list) and all(map(_is_message, messages))):
        raise TypeError(f"the observation is {brief(value)}, not text or a list of messages with `role` and `content`")
    if (length := sum(len(message["content"]) for message in messages)) > LONGEST_OBSERVATION:
        raise ValueError(f"the observation has {length} characters, and the most is {LONGEST_OBSERVATION}")
    observation: str | list[dict[str, Any]] = plain(value)
    return observation


def _is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(value.get(key), str) for key in ("role", "content"))
