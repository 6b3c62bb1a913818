"""`cowo doctor`, which checks that agents can run on this machine and are properly sandboxed."""

import asyncio
import dataclasses
import os
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import anyio

import cowo
from cowo import _git as git
from cowo._agents.arguments.options import validated
from cowo._backend import SANDBOXES
from cowo._cli import live_checks
from cowo._cli.flags import Flag
from cowo._cli.output import print_json
from cowo._codex.config.binary import find_binary
from cowo._codex.diagnosis import diagnosing
from cowo._concurrency.descriptors import raise_descriptor_limit
from cowo._concurrency.shortages import patiently
from cowo._concurrency.sync_calls import in_thread
from cowo._folders import cowo_home, working_folder
from cowo._journal.database import journal_path
from cowo._runtime import settings
from cowo._text import printable

TIME_LIMIT = 30
_MODEL_TIME_LIMIT = 120
_ENOUGH_DESCRIPTORS = 1024
_LEAK = "Agents are not confined as docs/safety.md says. Do not run them here until they are."
_FIXES = {
    "settings": "Correct the variable, or unset it.",
    "git": "Only worktrees need git. Install a newer one, and put it first on PATH.",
    "binary": "Reinstall cowo, or point COWO_CODEX_BIN at a working codex.",
    "handshake": "Mend what codex complains of, usually in its config.toml, "
    "or unset COWO_CODEX_BIN.",
    "config": "Correct codex's config.toml.",
    "credential": "Set the provider's key. For OpenAI, run `cowo login` or set OPENAI_API_KEY.",
    "model": "Check --model, or `model` in codex's config.toml.",
    "sandbox": "Until this is mended, only lean agents can run.",
    **dict.fromkeys(("reads", "writes", "network", "variables"), _LEAK),
    "descriptors": "Raise the hard limit (`ulimit -Hn`), or lower the concurrency.",
    "ping": "Check the network, the credential and the model's name.",
    **live_checks.FIXES,
}


@dataclasses.dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    fix: str | None = None


def doctor(
    *,
    json: Flag = False,
    ping: Flag = False,
    live: Flag = False,
    provider: str | None = None,
    model: str | None = None,
) -> int:
    """Check that agents can run here, and try what they can read, write and reach.

    Args:
        json: Print the checks as JSON.
        ping: Also spend one tiny turn on the model.
        live: Also spend a few cents on a schema, a tool, a fork's cache hit and a rebuilt history.
        provider: The provider to check, if not codex's: a name, or URL#KEY_VARIABLE.
        model: The model to check, if not codex's.
    """
    choices = validated({"provider": provider, "model": model})

    async def collect() -> list[Check]:
        return [check async for check in _checks(ping, live, choices)]

    checks = asyncio.run(collect())
    ok = all(check.ok for check in checks)
    if json:
        print_json({"ok": ok, "checks": list(map(dataclasses.asdict, checks))})
    else:
        for check in checks:
            print(f"{'ok' if check.ok else 'FAIL':<5}{check.name:<13}{printable(check.detail)}")
            if check.fix:
                print(f"{'':<18}{check.fix}")
    return 0 if ok else 1


async def _checks(ping: bool, live: bool, choices: dict[str, Any]) -> AsyncIterator[Check]:
    working_folder()  # Raise now if the folder is gone, or every check would suggest a wrong fix.
    yield (variables := await _check("settings", _settings))
    yield await _check("descriptors", _descriptors)
    yield await _check("git", lambda: in_thread(git.describe_git))
    yield (binary := await _check("binary", _binary))
    if not binary.ok:
        return
    sandbox = next((name for name in SANDBOXES if name == os.environ.get("COWO_SANDBOX")), None)
    async with diagnosing(os.environ, sandbox, **choices) as codex:
        yield (handshake := await _check("handshake", codex.handshake))
        if not handshake.ok:
            return
        yield await _check("config", codex.config)
        yield (credential := await _check("credential", codex.credential))
        yield (model := await _check("model", codex.model))
        yield (commands := await _check("sandbox", codex.sandbox))
        if commands.ok:
            for probe in (codex.reads, codex.writes, codex.network, codex.variables):
                yield await _check(probe.__name__, probe)
    if ping and credential.ok and variables.ok:
        with cowo.defaults(**choices):
            pinged = await _check("ping", _ping)
        yield pinged
    if live and credential.ok and variables.ok and model.ok:
        async with live_checks.live_probes(codex.spec, model.detail) as probes:
            for name, live_probe in probes.items():
                yield await _check(name, live_probe)


async def _check(name: str, probe: Callable[[], Awaitable[str]]) -> Check:
    limit = _MODEL_TIME_LIMIT if name in ("ping", *live_checks.FIXES) else TIME_LIMIT
    try:
        with anyio.move_on_after(limit):
            return Check(name, True, await probe())
    except (cowo.CowoError, OSError, subprocess.SubprocessError) as error:
        # Advise logging in only if the credential really is the problem.
        is_other = name == "credential" and not isinstance(error, cowo.AuthError)
        return Check(name, False, str(error), None if is_other else _FIXES[name])
    return Check(name, False, f"no answer in {limit} s", "Look for a stuck disk, keyring or proxy.")


async def _settings() -> str:
    env = os.environ
    readers: dict[str, Callable[[str], object]] = {
        "COWO_BUDGET": lambda name: settings.parse_budget(env[name], name),
        "COWO_CONCURRENCY": lambda _: settings.concurrency(env),
        "COWO_FLEET_PATIENCE": lambda _: settings.fleet_patience(env),
        "COWO_JOURNAL": lambda name: settings.switch(env, name),
        "COWO_LIVE": lambda name: settings.switch(env, name),
        "COWO_RUN_ID": lambda name: journal_path(cowo_home(env), env[name]),
        "COWO_SANDBOX": lambda name: validated({"sandbox": env[name]}, name),
        "COWO_TEMPORAL": lambda name: validated({"fleet": env[name]}, name),
    }
    given = [name for name in readers if env.get(name)]
    problems = []
    for name in given:
        try:
            readers[name](name)
        except cowo.CowoError as error:
            problems.append(str(error) if name in str(error) else f"{name}: {error}")
    if problems:
        raise cowo.InvalidArgument("; ".join(problems))
    return ", ".join(given) or "the defaults"


async def _binary() -> str:
    binary = await in_thread(find_binary, os.environ)
    said = await in_thread(
        patiently, lambda: subprocess.check_output([binary, "--version"], stdin=subprocess.DEVNULL)
    )
    return f"{said.decode(errors='replace').strip()} at {binary}"


async def _descriptors() -> str:
    if 0 <= (limit := raise_descriptor_limit()) < _ENOUGH_DESCRIPTORS:
        raise OSError(f"only {limit} files can be open, and each running agent needs several")
    return f"{limit:,} files can be open"


async def _ping() -> str:
    await cowo.agent("Reply with: pong", label="ping", lean=True, retries=0)
    return f"the model answered, for {cowo.spent.spent():,} tokens"
