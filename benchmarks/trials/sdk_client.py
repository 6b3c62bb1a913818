"""The official SDK's async client."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from openai_codex import ApprovalMode, AsyncCodex, CodexConfig, Sandbox
from openai_codex.generated.v2_all import ThreadUnsubscribeResponse

from benchmarks.trials import Ask, Setup


@contextlib.asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Ask]:
    """As a user who has tuned it would run it."""

    async def ask(prompt: str) -> str:
        thread = await codex.thread_start(
            ephemeral=True, approval_mode=ApprovalMode.deny_all, sandbox=Sandbox.workspace_write
        )
        result = await thread.run(prompt)
        # The SDK has no public way to free a thread.
        await codex._client.request(
            "thread/unsubscribe", {"threadId": thread.id}, response_model=ThreadUnsubscribeResponse
        )
        return result.final_response

    # The SDK parks a thread for each waiting turn, and Python's own pool is too small for that.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1024))
    async with AsyncCodex(CodexConfig(config_overrides=tuple(setup["settings"]))) as codex:
        yield ask


@contextlib.asynccontextmanager
async def connect_with_defaults(setup: Setup) -> AsyncIterator[Ask]:
    async def ask(prompt: str) -> str:
        return (await (await codex.thread_start()).run(prompt)).final_response

    # These two would go to the internet, which a benchmark must not.
    offline = ("features.plugins=false", "features.apps=false")
    async with AsyncCodex(CodexConfig(config_overrides=offline)) as codex:
        yield ask
