"""The flags that several commands share."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from cowo._backend import Sandbox, Tier
from cowo._errors import InvalidArgument
from cowo._folders import ENV_FILE

DETACHED_FD = "COWO_DETACHED_FD"
"""The variable that gives a process started by `--detach` the pipe for reporting its run's id."""

Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
JsonFlag = Annotated[Flag, Parameter(help="Print the outcome as JSON.")]
RunId = Annotated[str, Parameter(help='The run\'s id, or "last".')]
ScriptArgument = Annotated[str, Parameter(allow_leading_hyphen=True)]
OutputFile = Annotated[Path | None, Parameter(alias="-o")]
SandboxFlag = Annotated[Sandbox | None, Parameter(help="What the agents' commands may change.")]
Rehearse = Annotated[
    Flag,
    Parameter(help="Use a scripted model, with no account and no spend. Python code still runs."),
]
Detach = Annotated[Flag, Parameter(help="Go on in the background, after the terminal closes.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class EnvFlags:
    env_file: Path | None = None
    """Read variables, such as keys, from this file. Those that are already set win."""

    def __post_init__(self) -> None:
        """Load the file as soon as the flags are parsed, before anything reads the environment."""
        # A detached process inherits the variables, and a pipe could not be read a second time.
        if self.env_file is None or DETACHED_FD in os.environ:
            return
        import dotenv

        try:
            with self.env_file.open(encoding="utf-8-sig") as file:
                dotenv.load_dotenv(stream=file)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8 text")
            raise InvalidArgument(f"--env-file: cannot read {self.env_file}: {reason}") from None
        if self.env_file.is_file():
            os.environ[ENV_FILE] = str(self.env_file.resolve())


@dataclass(frozen=True, kw_only=True)
class ModelFlags(EnvFlags):
    model: str | None = None
    """The model for agents that name none, or a ladder of them: SMALL,LARGE."""
    provider: str | None = None
    """The provider for agents that name none: a name, such as anthropic, or URL#KEY_VARIABLE."""
    tier: Tier | None = None
    """OpenAI's service tier: flex is slower and cheaper, and fast the opposite."""
    temperature: float | None = None
    """The sampling temperature, from 0 to 2, for agents that name none."""
    max_output_tokens: int | None = None
    """The longest response, reasoning included. One that needs more is an error."""

    def agent_options(self) -> dict[str, Any]:
        models = [name.strip() for name in (self.model or "").split(",")]
        return {
            "model": models if len(models) > 1 else self.model,
            "provider": self.provider,
            "tier": self.tier,
            "temperature": self.temperature,
            "max_output_tokens": self.max_output_tokens,
        }


@dataclass(frozen=True, kw_only=True)
class ResumeFlags(ModelFlags):
    """The flags of every command that runs agents. `running.supervised` receives them."""

    concurrency: int | None = None
    """The most turns at once. A graph that asks for fewer gets fewer."""
    budget: str | None = None
    """The most to spend: tokens (500000) or dollars (5usd). "none" lifts it."""
    strict_budget: bool | None = None
    """Each request reserves the most it can cost. With an API key, none passes the budget."""
    reserve: str | None = None
    """The share of a ChatGPT plan's window to leave unused, such as 20%."""
    pilot: int | None = None
    """Run this many agents, stop, and say what the rest will cost."""
    cache: Path | None = None
    """A folder in which runs share their verified results. By default COWO_CACHE."""
    outdated: Literal["redo", "keep"] | None = None
    """What to do if an agent had side effects and its result is out of date. By default, stop."""
    redo: Annotated[list[str] | None, Parameter(negative=())] = None
    """Repeat this task on a resume, by name or number, and what follows from it."""
    quiet: Flag = False
    """Show no progress."""


@dataclass(frozen=True, kw_only=True)
class RunFlags(ResumeFlags):
    run_id: str | None = None
    """The run's name. One that this project has seen before resumes that run."""


NO_FLAGS = RunFlags()
