"""The least that can drive an app-server: no journal, budget, retry or validation."""

import asyncio
import contextlib
import itertools
import json
import resource
from collections.abc import AsyncIterator
from typing import Any

from benchmarks.trials import Ask, Setup, require

OUTSTANDING = 8  # With many more, codex answers "Server overloaded".
THREAD = {"ephemeral": True, "approvalPolicy": "never", "sandbox": "workspace-write"}


class Client:
    def __init__(self, server: asyncio.subprocess.Process, profile: Any) -> None:
        config = {"permissions.p": profile, "default_permissions": ":read-only"}
        config["project_doc_max_bytes"] = 0  # Under a profile, reading AGENTS.md is slow.
        self._thread = {**THREAD, "sandbox": "read-only", "config": config} if profile else THREAD
        self._turn = {"permissions": "p"} if profile else {}
        self._server = server
        self._ids = itertools.count()
        self._pace = asyncio.Semaphore(OUTSTANDING)
        self._waiting: dict[int | str, asyncio.Future[Any]] = {}
        self._answers: dict[str, str] = {}

    async def ask(self, prompt: str) -> str:
        thread = (await self.request("thread/start", self._thread))["thread"]["id"]
        completed = self._waiting[thread] = asyncio.Future()
        text = [{"type": "text", "text": prompt}]
        await self.request("turn/start", {"threadId": thread, "input": text, **self._turn})
        await completed
        await self.request("thread/unsubscribe", {"threadId": thread})
        return self._answers.pop(thread)

    async def trust_hooks(self) -> None:
        hooks = (await self.request("hooks/list", {"cwds": ["/"]}))["data"][0]["hooks"]
        require(len(hooks), 2)
        trust = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in hooks}
        self._thread["config"]["hooks.state"] = trust

    async def request(self, method: str, params: Any) -> Any:
        async with self._pace:
            number = next(self._ids)
            reply = self._waiting[number] = asyncio.Future()
            self.send({"id": number, "method": method, "params": params})
            return (await reply)["result"]

    def send(self, message: Any) -> None:
        self._server.stdin.write(json.dumps(message).encode() + b"\n")

    async def read(self) -> None:
        async for line in self._server.stdout:
            match message := json.loads(line):
                case {"method": "item/completed", "params": {"item": {"text": text}} as params}:
                    self._answers[params["threadId"]] = text
                case {"method": "turn/completed", "params": {"threadId": key}} | {"id": key}:
                    self._waiting.pop(key).set_result(message)


@contextlib.asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Ask]:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
    server = await asyncio.create_subprocess_exec(
        *(setup["binary"], "app-server", *(f"--config={each}" for each in setup["settings"])),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        limit=2**24,
    )
    client = Client(server, setup.get("profile"))
    async with asyncio.TaskGroup() as group:
        group.create_task(client.read())
        capabilities = {"optOutNotificationMethods": setup["unwanted_notifications"]}
        capabilities["experimentalApi"] = True
        hello = {"clientInfo": {"name": "raw", "version": "1"}, "capabilities": capabilities}
        await client.request("initialize", hello)
        client.send({"method": "initialized"})
        if any(setting.startswith("hooks.") for setting in setup["settings"]):
            await client.trust_hooks()
        yield client.ask
        server.stdin.close()
    await server.wait()
