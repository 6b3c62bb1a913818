"""Running a command line in a sandbox, with no model."""

import dataclasses
import re
from dataclasses import dataclass

from cowo._admission.limiter import Limiter
from cowo._agents.excerpts import as_plain_text, excerpt
from cowo._backend import Sandbox, ThreadSpec
from cowo._concurrency.cores import CORES
from cowo._errors import CommandFailed
from cowo._runtime.base import BaseRuntime

_NO_NETWORK = re.compile(
    r"listen EPERM|EAI_AGAIN|\[Errno 1\] Operation not permitted|Network is unreachable"
    r"|Temporary failure in name resolution|Could not resolve host|socket: operation not permitted"
)
# More at once would only make each slower, and bring it nearer to its timeout.
_running = Limiter(CORES)


@dataclass(frozen=True, slots=True)
class CommandLine:
    line: str
    sandbox: Sandbox | None
    network: bool
    timeout: float

    async def run(self, like: ThreadSpec, runtime: BaseRuntime) -> str:
        """Its output, from the folder and with the environment of `like`. Raises CommandFailed."""
        # That is how a user says that this machine, such as a container, has no sandbox.
        unsandboxed = runtime.env.get("COWO_SANDBOX") == "full-access"
        sandbox: Sandbox = self.sandbox or ("full-access" if unsandboxed else "workspace-write")
        spec = dataclasses.replace(
            like, sandbox=sandbox, sandbox_given=bool(self.sandbox), network=self.network
        )
        script = f"exec 2>&1\n{self.line}"
        async with _running:
            result = await runtime.engine().call_cancellable(
                lambda backend: backend.run_command(spec, script, timeout=self.timeout)
            )
        output = as_plain_text(result.stdout + result.stderr)
        if result.exit_code == 0:
            return output

        outcome = f"exited with {result.exit_code}"
        if result.exit_code is None:
            outcome = f"was stopped after {self.timeout:g} s"
        elif sandbox != "full-access" and not self.network and _NO_NETWORK.search(output):
            outcome += " (it has no network, not even loopback, without network=True)"
        error = CommandFailed(f"`{self.line}` {outcome}.\n{excerpt(output)}".strip())
        error.exit_code, error.output = result.exit_code, output
        raise error
