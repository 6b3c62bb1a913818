"""This module decides what to do with a recorded result. It does no I/O.

A result is *outdated* if its call, or a file that it depended on, has changed. Outdated work runs
again, unless it has *acted*: edited a file or called a tool. Then the run stops, or does what the
user chose with `outdated=`. An answer's *basis* is the record of what its agent saw and did.
"""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cowo._errors import OutdatedRun
from cowo._reuse.basis import Basis
from cowo._reuse.commands import ROOT, RecordedCommand
from cowo._reuse.folder import GIT_STATE, UNWATCHED, absolute
from cowo._text import first_few, headline

OnOutdated = Literal["stop", "redo", "keep"]

REDO_WAS_ASKED = "redo was asked for"
_NAMES_SHOWN = 5
_TASKS_SHOWN = 20


@dataclass(frozen=True)
class FileEvidence:
    """The changes to an agent's project since it answered. All paths are absolute."""

    basis: Basis
    changed: Set[str] = frozenset()
    """The files that are neither as the agent found them, nor as the run went on to make them."""
    own: Set[str] = frozenset()
    """The other files that differ, mostly because the run itself edited them."""
    edited: Set[str] = frozenset()
    """The files that the agent is known to have edited."""
    in_doubt: Set[str] = frozenset()
    """The changed files that one of the agent's commands may have written without naming them."""
    named: Set[str] = frozenset()
    """The paths that the agent's commands named, and the targets of any links among them."""
    indirect: Set[str] = frozenset()
    """The named paths, such as folders and links, that can change without being in `changed`."""
    instructions: Collection[str] = ()
    """The paths at which the agent's AGENTS.md files are looked for."""
    differing: Sequence[RecordedCommand] | None = None
    """The repeated commands that gave another result, or None if none has been repeated yet."""


@dataclass(frozen=True)
class Evidence:
    """Everything that `decide` needs to know about one recorded result."""

    acted: bool = False
    """True if the recorded work may have had an effect, which a repeat would have again."""
    flaw: str = ""
    """The reason, if any, why the result does not fit this call whatever the files hold."""
    files: FileEvidence | None = None
    redo: bool = False
    """True if the user asked for the work to be repeated."""
    on_outdated: OnOutdated = "stop"


class Decision(NamedTuple):
    action: Literal["reuse", "keep", "run again", "stop", "repeat commands"]
    """The next step. "keep" reuses an outdated result, because the user asked for that."""
    reason: str = ""
    files: Sequence[str] = ()
    commands: Sequence[RecordedCommand] = ()
    """The commands to repeat, before `decide` is asked again with `differing` filled in."""
    can_keep: bool = True
    """False if the recorded answer may be another call's, so that "keep" cannot end a stop."""


_REUSE = Decision("reuse")
_FOR_WORK_THAT_ACTED: dict[OnOutdated, Literal["stop", "run again", "keep"]] = {
    "stop": "stop",
    "redo": "run again",
    "keep": "keep",
}


def decide(evidence: Evidence) -> Decision:
    """Return what to do with the recorded result that `evidence` describes."""
    if evidence.redo:
        return Decision("run again", REDO_WAS_ASKED)
    if evidence.flaw:
        decision = Decision("run again", evidence.flaw)
    elif evidence.files and evidence.files.changed:
        decision = _judge_files(evidence.files, acted=evidence.acted)
    else:
        decision = _REUSE
    if decision.action == "run again" and evidence.acted:
        return decision._replace(action=_FOR_WORK_THAT_ACTED[evidence.on_outdated])
    return decision


def stop_for_unknown_call(reason: str) -> Decision:
    """Return the stop for a call that may be a new one, or a changed form of one that acted."""
    advice = "If it is new, make it after the recorded calls, or give it a label of its own"
    return Decision("stop", f"{reason}. {advice}", can_keep=False)


def flaw_of_carrying(type_name: str) -> str:
    """Return why an answer does not hold if its agent's tools carry an object of this type."""
    return (
        f"its tools carry a {type_name}, which cannot be compared with the one that they "
        "carried before (an `identity` on the tool would say which it is)"
    )


def outdated_run(stops: Mapping[str, Decision]) -> OutdatedRun:
    """Return the error for the tasks, by name, that cannot go on until the user chooses."""
    reasons = [f"{name!r}: {stop.reason}" for name, stop in stops.items()]
    lines = [f"  {line}" for line in first_few(reasons, _TASKS_SHOWN)]
    if all(stop.can_keep for stop in stops.values()):
        lines.append(
            "Pass --outdated keep (outdated='keep') to go on with their recorded answers, or "
            "--outdated redo to run them again"
        )
    else:
        lines.append(
            "An answer that may be another call's cannot be kept. Pass --outdated redo "
            "(outdated='redo') to run these tasks; answers that still hold are reused"
        )
    error = OutdatedRun(
        "cannot resume: these tasks may have changed files or called tools, and what they relied "
        "on has changed.\n" + "\n".join(lines)
    )
    error.tasks = {name: list(stop.files) for name, stop in stops.items()}
    return error


def _judge_files(files: FileEvidence, *, acted: bool) -> Decision:
    basis = files.basis
    git_state = absolute(basis.root, GIT_STATE)
    # Committing an agent's edits does not outdate its answer.
    changed = files.changed - {git_state} if files.edited else files.changed
    changed_files = changed - {git_state}
    read = files.named if acted or basis.only_files else basis.images

    def outdated(reason: str, paths: Set[str]) -> Decision:
        shown = paths - {git_state} or paths
        names = sorted(path.removeprefix(f"{basis.root}/") for path in shown)
        listed = ", ".join(first_few(names, _NAMES_SHOWN))
        return Decision("run again", reason.replace("{files}", listed, 1), names)

    if undone := changed & files.edited:
        return outdated("its edits to {files} were undone or overwritten", undone)
    if files.in_doubt and any(reach.is_opaque for reach in basis.reaches()):
        return outdated(
            "{files} changed while it ran a command that named no such file, so it is not known "
            "whether that command or somebody else did it",
            files.in_doubt,
        )
    if instructions := changed & {*files.instructions}:
        return outdated("{files} changed", instructions)
    if opened := changed & {*read}:
        return outdated("it read {files}, which changed", opened)
    if basis.only_files or not changed:
        return _REUSE
    if not basis.complete and (changed_files or not acted):
        return outdated("{files} changed, and not all that it ran can be repeated", changed)

    affected = [command for command in basis.commands if _is_affected(command, files, changed)]
    if acted:  # Only plain reads are repeated, since any other command may have an effect.
        for command in affected:
            if not (reach := command.reach(basis.root)).only_reads and reach.sees(changed_files):
                return outdated(
                    f"{{files}} changed, which {_shown(command)} may have read", changed
                )
        affected = [command for command in affected if command.reach(basis.root).only_reads]
    if affected and files.differing is None:
        return Decision("repeat commands", commands=affected)
    if files.differing:
        reason = f"{_shown(files.differing[0])} gives another result now that {{files}} changed"
        return outdated(reason, changed)
    return _REUSE


def _is_affected(command: RecordedCommand, files: FileEvidence, changed: Set[str]) -> bool:
    """Return True if these changes could make the command give another result."""
    root = files.basis.root
    reach = command.reach(root)
    git_state = absolute(root, GIT_STATE)
    if absolute(root, UNWATCHED) in changed:
        return True
    if changed == {git_state}:  # No file has changed, so only git can tell a difference.
        return "git" in command.script
    if reach.only_history and reach.only_reads and command.cwd == ROOT:
        return git_state in changed
    is_indirect = not reach.paths.isdisjoint(files.indirect)
    return reach.sees(changed) or (is_indirect and not reach.sees(files.own))


def _shown(command: RecordedCommand) -> str:
    return f"`{headline(command.script.replace(ROOT, '.'), 80)}`"
