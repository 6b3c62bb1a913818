"""The limits on what a fleet's worker will run, which it enforces without trusting its callers."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cowo._agents.arguments.portability import never_sent, settings_in
from cowo._agents.arguments.tools import Tool
from cowo._backend import SANDBOXES, Sandbox, ThreadSpec
from cowo._codex.inventory import NARROWING
from cowo._errors import InvalidArgument


@dataclass(frozen=True, slots=True)
class Policy:
    """A worker's limits. Each field holds the corresponding option of `cowo worker`."""

    root: Path
    folders: Sequence[Path] = ()
    sandbox: Sandbox = "workspace-write"
    network: bool = False
    providers: Sequence[str] = ()
    mcp: Sequence[str] = ()
    config: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    tools: Mapping[str, Tool] = field(default_factory=dict)

    def admit(self, spec: ThreadSpec) -> ThreadSpec:
        """Return an agent's settings adapted to this machine, or raise if they are forbidden."""
        cwd = (self.root / spec.cwd).resolve()
        if refusals := [
            *never_sent(spec),
            *self._refused_access(spec, cwd),
            *self._refused_settings(spec),
        ]:
            raise InvalidArgument(f"the worker refuses {'; and '.join(refusals)}")
        return dataclasses.replace(spec, cwd=str(cwd), env=dict(self.env), fleet=None)

    def allows(self, sandbox: Sandbox) -> bool:
        return SANDBOXES.index(sandbox) <= SANDBOXES.index(self.sandbox)

    def _refused_access(self, spec: ThreadSpec, cwd: Path) -> Iterator[str]:
        if not any(cwd.is_relative_to(folder) for folder in (self.root, *self.folders)):
            yield f"cwd {spec.cwd!r}, which is outside its --root and every --folder"
        elif not cwd.is_dir():
            yield f"cwd {spec.cwd!r}, as it has no folder {str(cwd)!r}"
        if not self.allows(spec.sandbox):
            yield f"sandbox {spec.sandbox!r}, which is wider than its --sandbox {self.sandbox}"
        if spec.network and not self.network and self.sandbox != "full-access":
            yield "network, as it was started without --network"

    def _refused_settings(self, spec: ThreadSpec) -> Iterator[str]:
        if isinstance(spec.provider, str) and spec.provider not in self.providers:
            yield f"provider {spec.provider!r}, as it was started with no --provider for it"
        for name in spec.mcp:
            if name not in self.mcp:
                yield f"mcp {name!r}, as it was started with no --mcp for it"
        for key, value in settings_in(spec.config):
            if (key, value) in NARROWING.items():
                continue
            if not any(f"{key}.".startswith(f"{allowed}.") for allowed in self.config):
                yield f"config {key!r}, as it was started with no --config for it"
        for wanted in spec.tools:
            if wanted.name not in self.tools:
                yield f"the tool {wanted.name!r}, which is in none of its --tools modules"
            elif self.tools[wanted.name].spec != wanted:
                yield f"the tool {wanted.name!r}, as its copy has another signature or docstring"
