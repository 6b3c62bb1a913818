"""`cowo.refine`: one agent drafts and revises its work until a second agent approves it."""

from typing import Any, TypeVar, overload

from pydantic import BaseModel, Field

from cowo import _checks as checks
from cowo._actors.actor import Actor
from cowo._actors.errors import ActorError
from cowo._actors.spawning import SpawnOptions
from cowo._actors.system import actors
from cowo._agents.calls import checked_name
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import CheckFailed, CowoError, InvalidArgument
from cowo._text import as_text, require_text

T = TypeVar("T")


class Review(BaseModel):
    feedback: str = Field(description="All that must change, or why nothing must.")
    approved: bool = Field(description="True only if the work can be used as it is.")


@overload
async def refine(
    prompt: str,
    *,
    schema: type[T],
    criteria: str | None = ...,
    rounds: int = ...,
    generator: SpawnOptions | None = ...,
    critic: SpawnOptions | None = ...,
    label: str | None = ...,
) -> T: ...
@overload
async def refine(
    prompt: str,
    *,
    schema: object = ...,
    criteria: str | None = ...,
    rounds: int = ...,
    generator: SpawnOptions | None = ...,
    critic: SpawnOptions | None = ...,
    label: str | None = ...,
) -> Any: ...
async def refine(
    prompt: str,
    *,
    schema: object = None,
    criteria: str | None = None,
    rounds: int = 5,
    generator: SpawnOptions | None = None,
    critic: SpawnOptions | None = None,
    label: str | None = None,
) -> Any:
    """Have one agent do `prompt` and revise it until another approves, and return that draft.

    `generator` and `critic` hold the options of the two agents. After `rounds` reviews with no
    approval, this raises `CheckFailed`, whose `answer` is the last draft.
    """
    name = checked_name(prompt, label)
    checks.positive("rounds", rounds)
    task = prompt if criteria is None else f"{prompt}\n\n{require_text('criteria', criteria)}"
    writing = {"label": f"{name} (generator)", **_options("generator", generator)}
    judging = {"label": f"{name} (critic)", "sandbox": "read-only", **_options("critic", critic)}

    # No prompt mentions `rounds`, so that a resume with more of them replays the earlier ones.
    async with actors(label=name, max_turns=None) as system:
        writer = system.spawn("generator", **writing)
        judge = system.spawn("critic", **judging)
        to_writer = task
        to_judge = f"Review some work. Its task was:\n\n{task}\n\nThe work:"
        for _ in range(rounds):
            draft = await _ask(writer, to_writer, schema)
            review = await _ask(judge, f"{to_judge}\n\n{await _shown(draft)}", Review)
            # A critic that runs in a git worktree returns its review wrapped in `Changes`.
            review = review if isinstance(review, Review) else review.value
            if review.approved:
                return draft
            to_writer = (
                f"A reviewer did not approve your work:\n\n{review.feedback}\n\n"
                "Revise it, and answer with the whole new version."
            )
            to_judge = "The work has been revised. Review it again:"
        error = CheckFailed(f"not approved in {rounds} round(s): {review.feedback}", agent=name)
        error.answer = draft
        raise error


def _options(name: str, options: object) -> dict[str, Any]:
    if not isinstance(options, dict | None):
        raise InvalidArgument(f"{name} must be a dict of options, like {{'instructions': ...}}")
    return options or {}


async def _ask(actor: Actor, message: str, schema: object) -> Any:
    """Ask an actor, and unwrap its error, since the caller of `refine` knows of no actors."""
    try:
        return await actor.ask(message, schema=schema)
    except ActorError as error:
        if not isinstance(cause := error.__cause__, CowoError):
            raise
    raise cause


async def _shown(draft: Any) -> str:
    """Return a draft as text for the critic, with its diff if it changed files in a worktree."""
    from cowo._git import Changes

    if not isinstance(draft, Changes):
        return as_text(draft)
    diff = await in_thread(lambda: draft.diff)
    return f"{as_text(draft.value)}\n\nIts changes:\n\n{diff or '(none)'}"
