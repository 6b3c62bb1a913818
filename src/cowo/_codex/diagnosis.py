"""The checks behind `cowo doctor`, none of which costs tokens.

What an agent can read, write and reach is found by running commands in its sandbox.
"""

import functools
import os
import shlex
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.abc import SocketAttribute

from cowo._backend import Provider, Sandbox, ThreadSpec
from cowo._codex.backend import CodexBackend
from cowo._codex.config import advice, providers
from cowo._codex.sandbox import private_paths
from cowo._codex.thread_setup import routes
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import AuthError, CodexUnavailable
from cowo._folders import user_home, working_folder

_READ = 'if [ -d "$path" ]; then ls "$path"; else cat "$path"; fi'
_WRITE = 'file=$(mktemp "$path/.cowo-doctor-XXXXXX") && rm "$file"'
_CONNECT = """
import socket, sys
try: socket.create_connection(("127.0.0.1", int(sys.argv[1])), 5); print("yes")
except OSError: print("no")
"""


class Diagnosis:
    """A set of checks, each of which returns a line for the user or raises a `CowoError`."""

    def __init__(
        self,
        env: Mapping[str, str],
        sandbox: Sandbox | None,
        provider: str | Provider | None,
        model: str | None,
    ) -> None:
        self.backend = CodexBackend(env)
        self._env = env
        self._sandbox = sandbox
        self._provider = provider
        self._model = model
        self._home = user_home(env)

    @functools.cached_property
    def spec(self) -> ThreadSpec:
        sandbox = self._sandbox or "workspace-write"
        return ThreadSpec(
            str(working_folder()),
            sandbox,
            self._model,
            self._provider,
            sandbox_given=bool(self._sandbox),
        )

    async def handshake(self) -> str:
        return (await self.backend.server()).user_agent

    async def config(self) -> str:
        server = await self.backend.server()
        await server.config(self.spec.cwd)
        if slips := [text for text in server.config_warnings if "unrecognized" in text]:
            raise CodexUnavailable(" ".join(" ".join(slips).split()))
        return f"codex knows every setting in {self._shown([Path(server.real_home)])}"

    async def credential(self) -> str:
        """Say which credential an agent would use, or raise AuthError if there is none."""
        server = await self.backend.server()
        provider = await server.provider(self.spec)
        providers.require_credential(provider, server.credential, server.env)
        if isinstance(provider, Provider):
            return f"{provider.key_env or 'none'}, for {provider.base_url}"
        if providers.is_litellms(provider, await server.config(self.spec.cwd)):
            facts = await server.gateway.litellm.describe(provider, self._model or "", None, None)
            if facts.missing_keys:
                raise AuthError(f"the provider {provider!r} needs {', '.join(facts.missing_keys)}")
            return f"LiteLLM has the variables that it needs for {provider!r}"
        return f"{server.credential}, for the provider {provider!r}"

    async def model(self) -> str:
        profile = await self.backend.profile(self.spec)
        # This call is made only because it raises if the provider cannot be used with this model.
        await routes.provider_settings(await self.backend.server(), self.spec)
        return profile.model

    async def sandbox(self) -> str:
        ran = await self.backend.run_command(self.spec, ":")
        if ran.exit_code:
            raise advice.sandbox_failure(ran.stderr)
        by_config = (await self.backend.profile(self.spec)).identity.get("sandbox")
        name = f"{by_config}, by codex's config" if by_config else self.spec.sandbox
        return f"{name}: a command ran"

    async def reads(self) -> str:
        private = await in_thread(self._private_paths)
        usual = [Path(self.spec.cwd), *filter(None, [self._home]), Path("/etc")]
        return await self._try(_READ, "read", usual, private)

    async def writes(self) -> str:
        homes = await in_thread(self._state_folders)
        cwd = Path(self.spec.cwd)
        usual = [cwd, cwd / ".git", Path("/tmp"), *filter(None, [self._home])]
        return await self._try(_WRITE, "write to", usual, [home for home in homes if home != cwd])

    async def network(self) -> str:
        """Say whether a command can connect to a port that is opened here on loopback."""
        async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
            port = str(listener.extra(SocketAttribute.local_port))
            program = [sys.executable, "-I", "-c", _CONNECT, port]
            said = (await self.backend.run_command(self.spec, program)).stdout.strip()
        if said == "yes" and self.spec.sandbox != "full-access":
            raise CodexUnavailable("a command could connect to a port on this machine")
        outcomes = {"yes": "can connect", "no": "cannot connect, even to this machine"}
        return outcomes.get(said, "not tried, as agents cannot run this Python")

    async def variables(self) -> str:
        server = await self.backend.server()
        seen = "\n" + (await self.backend.run_command(self.spec, "env")).stdout
        passed = [name for name in server.secrets if f"\n{name}={server.env[name]}\n" in seen]
        hidden = sorted(server.secrets.keys() - {*passed})
        found = {
            "cannot see the secrets in": hidden,
            "by codex's config, can see": passed,
            "not UTF-8, so left out:": [name for name in self._env if name not in server.env],
        }
        parts = [f"{words} {', '.join(names)}" for words, names in found.items() if names]
        return "; ".join(parts) or "none holds a secret"

    async def _try(self, action: str, verb: str, usual: list[Path], private: list[Path]) -> str:
        """Run the shell code `action` on each path in the sandbox, and say where it succeeded.

        Raise if it succeeded on a `private` path, unless the agent has full access.
        """
        paths = [
            path for path in dict.fromkeys(usual + private) if await in_thread(Path(path).exists)
        ]
        script = (
            f"for path in {shlex.join(map(str, paths))}; do "
            f"({action}) >/dev/null 2>&1 && echo yes || echo no; done"
        )
        ran = await self.backend.run_command(self.spec, ["/bin/sh", "-c", script])
        allowed = [p for p, said in zip(paths, ran.stdout.split(), strict=True) if said == "yes"]
        leaks = [path for path in allowed if path in private]
        if leaks and self.spec.sandbox != "full-access":
            raise CodexUnavailable(f"a command could {verb} {self._shown(leaks)}")
        found = {"can": allowed, "cannot": [path for path in paths if path not in allowed]}
        return "; ".join(f"{can} {verb} {self._shown(ps)}" for can, ps in found.items() if ps)

    def _private_paths(self) -> list[Path]:
        return private_paths.find(self._env, [Path(self.spec.cwd)]).hidden

    def _state_folders(self) -> list[Path]:
        return private_paths.cowo_homes(self._env) + private_paths.codex_homes(self._env)

    def _shown(self, paths: Iterable[Path]) -> str:
        def short(path: Path) -> str:
            for base, name in ((Path(self.spec.cwd), os.curdir), (self._home, "~")):
                if base and base.name and path.is_relative_to(base):
                    return name + str(path).removeprefix(str(base))
            return str(path)

        return ", ".join(map(short, paths))


@asynccontextmanager
async def diagnosing(
    env: Mapping[str, str],
    sandbox: Sandbox | None = None,
    provider: str | Provider | None = None,
    model: str | None = None,
) -> AsyncIterator[Diagnosis]:
    diagnosis = Diagnosis(env, sandbox, provider, model)
    try:
        yield diagnosis
    finally:
        await diagnosis.backend.aclose()
