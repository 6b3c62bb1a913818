"""Running the agent tasks of a graph, and refusing early those that are bound to fail.

A node is a task while its graph runs. A slot is a place in the concurrency limit. A fleet is a set
of remote workers that can run agents.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cowo import _git as git
from cowo._admission.limiter import Slot
from cowo._agents import leaf
from cowo._agents.arguments.content import for_model
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import FILES, Options, merged, names_in
from cowo._agents.arguments.portability import require_portable
from cowo._agents.recall import keys
from cowo._agents.state.conversation import Conversation
from cowo._agents.state.job import AgentCall
from cowo._agents.state.snapshots import snapshot_of
from cowo._backend import Backend
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._flows.node import Input, Node
from cowo._flows.tasks import AgentTask, Prompt, Task
from cowo._runtime.scope import Scope
from cowo._text import as_text


def text_for(prompt: Prompt, inputs: Sequence[Input]) -> Any:
    """Return the prompt with the upstream results, or an awaitable if its function is async."""
    if callable(prompt):
        return prompt([value for _, value in inputs])
    return "\n\n".join([prompt, *(f"## {label}\n{_readable(value)}" for label, value in inputs)])


async def run_agent(node: Node, prompt: str, scope: Scope, slot: Slot, kept: list[str]) -> Any:
    """Run a node's agent and return its answer.

    If later tasks may fork its conversation, the id is added to `kept`, to be released when the
    graph ends.
    """
    task = node.task
    assert isinstance(task, AgentTask)
    defaults = _defaults_of(task)
    given = dict(task.options)

    start = None
    if source := node.option_dependencies.get("context"):
        start = source.snapshot
    elif given.get("context", defaults.get("context")):
        slot.release()  # The session given as context may be waiting for a slot.
    if source := node.option_dependencies.get("worktree"):
        given["worktree"] = _changes_of(source)

    conversation = Conversation(defaults, given, start, forkable=node.forkable)
    try:
        call = AgentCall(
            prompt, conversation, upstream=node.upstream_digest(scope.run.reuse.facts.digest)
        )
        value = await leaf.answer(call, scope, slot)
    finally:
        if node.forkable:
            kept.append(conversation.id)

    node.snapshot = await snapshot_of(conversation, scope)
    node.inherit_effects([], own=conversation.effects)
    return value


async def refuse_early(tasks: Sequence[Task[Any]], scope: Scope) -> None:
    """Raise now for tasks that are bound to fail, before earlier tasks are paid for."""
    agents = [task for task in tasks if isinstance(task, AgentTask)]
    if not scope.run.runtime.rehearsal:
        await _consult_fleets(agents, scope)
    if with_files := [task for task in agents if options_of(task).keys() & names_in(FILES)]:
        await in_thread(_require_files, with_files, scope)


def _require_files(agents: Sequence[AgentTask[Any]], scope: Scope) -> None:
    for task in agents:
        options = Options.resolve(options_of(task), scope.run.runtime.env)
        if not task.upstream and not task.when and not options.context:
            with _blamed_on(task):
                keys.require_files(options)  # Later tasks' files may be yet to be written.


async def _consult_fleets(agents: Sequence[AgentTask[Any]], scope: Scope) -> None:
    """Have each fleet refuse now what it would refuse later.

    A fleet asks its workers only once for tasks with the same settings.
    """
    runtime = scope.run.runtime
    known: dict[object, Mapping[str, Any]] = {}
    asked = []
    for task in agents:
        values = options_of(task)
        start = known.get(values.get("context"))
        if "context" in values and start is None:
            continue  # The options that this task inherits are known only once it runs.
        values = merged(_defaults_of(task), task.options, start or {})
        known[task] = values
        if values.get("fleet", runtime.env.get("COWO_TEMPORAL")):
            options = Options.resolve(values, runtime.env)
            with _blamed_on(task):
                require_portable(options)
            asked.append((task, options.thread_spec()))

    async def ask(backend: Backend) -> None:
        for task, spec in asked:
            with _blamed_on(task):
                await backend.profile(spec)

    if asked:
        await runtime.engine().call(ask)


@contextlib.contextmanager
def _blamed_on(task: Task[Any]) -> Iterator[None]:
    try:
        yield
    except InvalidArgument as error:
        raise error.for_agent(task.label) from None


def options_of(task: AgentTask[Any]) -> Mapping[str, Any]:
    return {**_defaults_of(task), **task.options}


def _defaults_of(task: AgentTask[Any]) -> Mapping[str, Any]:
    defaults = {**current_defaults(), **task.defaults}
    if defaults.get("worktree") is task:
        defaults["worktree"] = True
    return {name: value for name, value in defaults.items() if value is not task}


def _changes_of(source: Node) -> Any:
    if not isinstance(source.run.result, git.Changes):
        raise InvalidArgument(f"worktree: the task {source.run.name!r} has no worktree to continue")
    return source.run.result


def _readable(value: Any) -> str:
    if isinstance(value, git.Changes):
        where = f"Changes: git branch {value.branch}" if value.branch else "Changes: none"
        return f"{as_text(value.value)}\n\n{where}"
    return for_model(value, "an upstream result")
