"""Applying a worker's policy to the agents that its own Python tools start."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from cowo._agents.arguments.options import Options
from cowo._backend import Profile, ThreadSpec
from cowo._codex.backend import CodexBackend
from cowo._errors import InvalidArgument
from cowo._runtime.runtime import Runtime, using
from cowo.temporal._policy import Policy


@contextlib.contextmanager
def kept_within(policy: Policy) -> Iterator[None]:
    """Keep the agents started within the block on this machine, and within the policy's sandbox.

    This applies to the whole process, because threads that a tool starts inherit no context.
    """
    overrides = {"COWO_TEMPORAL": ""}
    if not policy.allows(Options.resolve({"fleet": False}, os.environ).sandbox):
        overrides["COWO_SANDBOX"] = policy.sandbox
    with using(_WorkerRuntime(overrides, policy)):
        yield


class _WorkerRuntime(Runtime):
    def __init__(self, overrides: Mapping[str, str], policy: Policy) -> None:
        super().__init__(overrides)
        self.defaults = {"cwd": policy.root}
        self._policy = policy

    def make_backend(self) -> CodexBackend:
        return _LocalBackend(self.env, self._policy)


class _LocalBackend(CodexBackend):
    def __init__(self, env: Mapping[str, str], policy: Policy) -> None:
        super().__init__(env)
        self._policy = policy

    async def profile(self, spec: ThreadSpec) -> Profile:
        # Such an agent could deadlock, waiting for the worker capacity that its tool's caller
        # holds.
        if spec.fleet:
            raise InvalidArgument("an agent that a worker's tool starts cannot go to a fleet")
        if not self._policy.allows(spec.sandbox):
            raise InvalidArgument(
                f"sandbox {spec.sandbox!r} is wider than the worker's "
                f"--sandbox {self._policy.sandbox}"
            )
        return await super().profile(spec)
