"""Reaching services that do not speak the Responses API, through a process that translates."""

import contextlib
import importlib.util
import json
import secrets
import socket
import subprocess
import sys
from collections.abc import Mapping

import anyio
import anyio.abc
from anyio.streams.buffered import BufferedByteStream

from cowo._backend import Json, Provider
from cowo._concurrency.descriptors import kept_from_forks
from cowo._errors import CodexUnavailable, InvalidArgument
from cowo._text import digest

_BUILT_INTO_CODEX = ("openai", "amazon-bedrock", "amazon-bedrock-runtime", "lmstudio", "ollama")
_INSTALL = "install the extra, with `pip install '.[providers]'` in cowo's folder"
# Without these LiteLLM downloads its tables, and loads any `.env` that it finds.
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


def is_translated(provider: str | Provider, config: Json) -> bool:
    if isinstance(provider, Provider):
        return provider.api == "chat"
    return provider not in (*_BUILT_INTO_CODEX, *config.get("model_providers", ()))


class Translator:
    """Starts when it is first needed, and again if it has died."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._secret = secrets.token_urlsafe(32)
        self._listener: socket.socket | None = None
        """Held here, so that the port which threads were given outlasts the process."""
        self._process: anyio.abc.Process | None = None
        self._channel: BufferedByteStream
        self._resources = contextlib.AsyncExitStack()
        self._answers: dict[tuple[str, str], Json] = {}
        self._lock = anyio.Lock(fast_acquire=True)

    async def settings(self, provider: str | Provider, model: str | None) -> Json:
        """The config that sends a thread's requests to `provider`."""
        name = provider if isinstance(provider, str) else "openai"
        if not self._listener:
            await _require_extra(provider)
        facts = await self._describe(name, model or "")
        if facts.get("unknown"):
            hint = "".join(f"; did you mean {similar!r}?" for similar in facts["similar"])
            raise InvalidArgument(
                f"provider: neither [model_providers] in codex's config.toml nor LiteLLM has "
                f"{name!r}, and it is not an http(s) URL{hint}"
            )
        if isinstance(provider, str) and not model:
            raise InvalidArgument(f"provider={name!r} needs a model= too")

        assert self._listener
        entry: Json = {
            "name": f"cowo-{digest(provider)[:8]}",
            "base_url": f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1",
            "wire_api": "responses",
            "http_headers": {"X-Cowo-Secret": self._secret, "X-Cowo-Provider": name},
            "request_max_retries": 0,
            "stream_max_retries": 0,
        }
        if isinstance(provider, Provider):
            entry["http_headers"]["X-Cowo-Chat-Url"] = provider.base_url
            entry |= {"env_key": provider.key_env} if provider.key_env else {}
        config = {
            "model_provider": entry["name"],
            "model_providers": {entry["name"]: entry},
            "web_search": "disabled",  # Services bill for theirs apart from the tokens.
        }
        if window := facts["context_window"]:
            config["model_context_window"] = window
        return config

    async def revive(self) -> None:
        """For a thread that was pointed at it earlier."""
        if self._listener:
            async with self._lock:
                await self._start_unless_running()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._stop()
        if self._listener:
            self._listener.close()

    async def _describe(self, name: str, model: str) -> Json:
        async with self._lock:
            try:
                await self._start_unless_running()
                if (name, model) not in self._answers:
                    question = json.dumps({"provider": name, "model": model})
                    await self._channel.send(f"{question}\n".encode())
                    answer = await self._channel.receive_until(b"\n", 1 << 16)
                    self._answers[name, model] = json.loads(answer)
            except (anyio.IncompleteRead, anyio.BrokenResourceError):
                assert self._process and self._process.stderr
                said = b"".join([chunk async for chunk in self._process.stderr])[-2000:]
                reason = said.decode(errors="replace").strip()
                raise CodexUnavailable(f"LiteLLM did not start: {reason}") from None
            except anyio.get_cancelled_exc_class():
                # Its late answer would be taken for that of the next question.
                with anyio.CancelScope(shield=True):
                    await self._stop()
                raise
        return self._answers[name, model]

    async def _start_unless_running(self) -> None:
        if self._process is None or self._process.returncode is not None:
            with anyio.CancelScope(shield=True):
                await self._start()

    async def _start(self) -> None:
        await self._stop()
        self._listener = self._listener or socket.create_server(("127.0.0.1", 0), backlog=4096)
        descriptor = self._listener.fileno()
        env = {name: value for name, value in self._env.items() if not name.startswith(_WITHHELD)}
        ours, theirs = socket.socketpair()
        with theirs:
            self._channel = BufferedByteStream(await anyio.abc.UNIXSocketStream.from_socket(ours))
            self._resources.push_async_callback(self._channel.aclose)
            self._resources.enter_context(kept_from_forks(ours.fileno()))
            self._process = await anyio.open_process(
                # -P keeps the working folder, which agents may write, off the module path.
                [sys.executable, "-P", "-m", f"{__name__}_process", str(descriptor)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=env | _OFFLINE,
                pass_fds=[descriptor],
                start_new_session=True,
            )
        await self._channel.send(f"{self._secret}\n".encode())

    async def _stop(self) -> None:
        process, self._process = self._process, None
        await self._resources.aclose()
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.aclose()


async def _require_extra(provider: str | Provider) -> None:
    if not await anyio.to_thread.run_sync(importlib.util.find_spec, "litellm"):
        if isinstance(provider, Provider):
            raise InvalidArgument(f"provider: for api='chat', {_INSTALL}")
        raise InvalidArgument(
            f"provider: [model_providers] in codex's config.toml has no {provider!r}, and it "
            f"is not an http(s) URL. For Anthropic, Gemini and other services, {_INSTALL}"
        )
