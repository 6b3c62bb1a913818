"""The flags that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cowo._backend import Sandbox

Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
ScriptArgument = Annotated[str, Parameter(allow_leading_hyphen=True)]
OutputFile = Annotated[Path | None, Parameter(alias="-o")]
SandboxFlag = Annotated[Sandbox | None, Parameter(help="What the agents' commands may change.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    model: str | None = None
    """The model for agents that name none."""
    provider: str | None = None
    """The provider for agents that name none: one in codex's config, a URL, or URL#KEY_VARIABLE."""


@dataclass(frozen=True, kw_only=True)
class ResumeFlags(ModelFlags):
    """A field added here reaches every command that runs agents, and `running.supervised`."""

    concurrency: int | None = None
    """The most turns at once. A graph that asks for fewer gets fewer."""
    budget: str | None = None
    """The most to spend: tokens (500000) or dollars (5usd). "none" lifts it."""
    quiet: Flag = False
    """Show no progress."""


@dataclass(frozen=True, kw_only=True)
class RunFlags(ResumeFlags):
    run_id: str | None = None
    """The run's name. One that this project has seen before resumes that run."""


NO_FLAGS = RunFlags()
