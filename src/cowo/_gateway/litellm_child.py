"""The child process that runs LiteLLM, through which the gateway reaches other APIs."""

import contextlib
import importlib.util
import json
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple

import anyio
import anyio.abc
from anyio.streams.buffered import BufferedByteStream

from cowo._backend import Json
from cowo._concurrency.descriptors import kept_from_forks
from cowo._concurrency.processes import start_process
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import CodexUnavailable, InvalidArgument
from cowo._gateway.route import Api

_PROGRAM = "cowo._gateway.litellm_program"
_INSTALL = "install the extra, with `pip install '.[providers]'` in cowo's folder"
# Without these variables, LiteLLM downloads its tables and loads any `.env` that it finds.
_OFFLINE = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "HF_HUB_OFFLINE": "1",
}
# For a service whose own key is unset, LiteLLM would fall back on OpenAI's.
_WITHHELD = ("OPENAI_", "CODEX_", "LITELLM_")


class ModelFacts(NamedTuple):
    """LiteLLM's facts about a model, including whether it takes the options asked about."""

    api: Api
    context_window: int | None
    longest_output: int | None
    takes_temperature: bool
    takes_output_limit: bool
    missing_keys: list[str]
    """The variables that the provider usually needs, and that are not set."""


class LiteLLM:
    """A handle on the LiteLLM process, which starts when first needed and again if it dies."""

    def __init__(self, env: Mapping[str, str], secret: str) -> None:
        self._env = env
        self._secret = secret
        self._listener: socket.socket | None = None
        """The process's listening socket, kept here so that its port survives a restart."""
        self._process: anyio.abc.Process | None = None
        self._channel: BufferedByteStream
        self._resources = contextlib.AsyncExitStack()
        self._answers: dict[str, Json] = {}
        self._lock = anyio.Lock(fast_acquire=True)

    async def describe(
        self, provider: str, model: str, temperature: float | None, output_limit: int | None
    ) -> ModelFacts:
        if not self._listener and not await in_thread(importlib.util.find_spec, "litellm"):
            raise InvalidArgument(
                f"provider: [model_providers] in codex's config.toml has no {provider!r}, and it "
                f"is not an http(s) URL. For Anthropic, Gemini and other services, {_INSTALL}"
            )
        facts = await self._ask(json.dumps([provider, model, temperature, output_limit]))
        if "similar" in facts:
            hint = "".join(f"; did you mean {similar!r}?" for similar in facts["similar"])
            raise InvalidArgument(
                f"provider: neither [model_providers] in codex's config.toml nor LiteLLM has "
                f"{provider!r}, and it is not an http(s) URL{hint}"
            )
        return ModelFacts(**facts)

    def url_for(self, provider: str) -> str:
        """Return the base URL at which the process serves a provider that it has described."""
        assert self._listener
        return f"http://127.0.0.1:{self._listener.getsockname()[1]}/{provider}"

    async def revive(self) -> None:
        """Start the process again if it has died, for the threads that were routed to it."""
        async with self._lock:
            await self._start_unless_running()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._stop()
        if self._listener:
            self._listener.close()

    async def _ask(self, question: str) -> Json:
        async with self._lock:
            try:
                await self._start_unless_running()
                if question not in self._answers:
                    await self._channel.send(f"{question}\n".encode())
                    answer = await self._channel.receive_until(b"\n", 1 << 16)
                    self._answers[question] = json.loads(answer)
            except (anyio.IncompleteRead, anyio.BrokenResourceError):
                assert self._process and self._process.stderr
                said = b"".join([chunk async for chunk in self._process.stderr])[-2000:]
                reason = said.decode(errors="replace").strip()
                raise CodexUnavailable(f"LiteLLM did not start: {reason}") from None
            except anyio.get_cancelled_exc_class():
                # The process is stopped, or its late answer would be mistaken for the next
                # question's.
                with anyio.CancelScope(shield=True):
                    await self._stop()
                raise
        return self._answers[question]

    async def _start_unless_running(self) -> None:
        if self._process is None or self._process.returncode is not None:
            with anyio.CancelScope(shield=True):
                await self._start()

    async def _start(self) -> None:
        await self._stop()
        self._listener = self._listener or socket.create_server(("127.0.0.1", 0), backlog=4096)
        descriptor = self._listener.fileno()
        env = {name: value for name, value in self._env.items() if not name.startswith(_WITHHELD)}
        # -P keeps the working folder, which agents may write, off the module path.
        command = [sys.executable, "-P", "-m", _PROGRAM, str(descriptor)]
        self._process, stdin = await start_process(
            command, stdout=subprocess.DEVNULL, env=env | _OFFLINE, pass_fds=[descriptor]
        )
        self._channel = BufferedByteStream(stdin)
        self._resources.push_async_callback(self._channel.aclose)
        stdin_descriptor = stdin.extra(anyio.abc.SocketAttribute.raw_socket).fileno()
        self._resources.enter_context(kept_from_forks(stdin_descriptor))
        await self._channel.send(f"{self._secret}\n".encode())

    async def _stop(self) -> None:
        process = self._process
        self._process = None
        await self._resources.aclose()
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.aclose()
