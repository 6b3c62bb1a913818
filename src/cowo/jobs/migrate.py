"""Find the places that need a change, make it in worktrees, land what passes, and look again.

cowo run migrate.py "Use pathlib, not os.path" --find "git grep -l os.path" --check "pytest -q"
"""

import textwrap
from pathlib import Path
from typing import Annotated

import cyclopts
from cyclopts import Parameter

import cowo
from cowo.jobs import Migration, Place, PlaceReport, check_places, in_stages

FIND = """\
Find every place in this project that needs this change, but make none:

{change}

Other agents will make the change. They get the text above, so a `task` need not repeat it.
Each place must pass the tests by itself. So give each file a place of its own, unless several must
change together. If a place needs another's work, as a caller needs a new function, say so in
`after`. Leave out generated and vendored files.
"""
LOOK_AGAIN = """
Agents have been through the project already (it is now the git tree {tree}), and changed: {files}.
List only the places, among those or elsewhere, where the change is still missing or half made.
An empty list is a good answer.
"""
FIX_FINDINGS = """\
Fix the faults that a code review found. Confirm each in the code first: a finding can be wrong.
"""
CHANGE = """\
Make this change in {files}:

{change}
{details}
Other agents change the other files, so touch none unless your change would break without that.
Add no tests or docs that the change does not ask for.
The tests are run for you afterwards, and failures come back to you: do not run the whole suite.
Never remove, skip or weaken a test. Do not commit. If you cannot finish a file, say so.
"""
BUILDS_ON = "\nThe part of the change that is in {files} is made already. Build on it.\n"
AGAIN = "\nThis is try {number}. After the last one, the change was still missing or half made.\n"

Flag = Annotated[bool, Parameter(negative=())]


def main(
    change: str = "",
    /,
    *,
    check: str,
    find: str | None = None,
    quick_check: str | None = None,
    from_: Path | None = None,
    plan: Flag = False,
    into: str = "migrated",
    continue_: Flag = False,
    setup: str | None = None,
    copy: Annotated[list[str] | None, Parameter(negative=())] = None,
    network: Flag = False,
) -> int:
    """Make a change across the project, and land what passes the check on a branch.

    Args:
        change: What to change, in plain words.
        check: The test suite, such as "pytest -q". With `--junitxml={junit}`, tests that already
            fail do not count.
        find: A command that prints the files that still need the change, such as "git grep -l X".
        quick_check: A check for one place, such as "pytest {files}".
        from_: The JSON of `cowo review`, whose findings are to be fixed.
        plan: Print the places and stop. A resume carries them out.
        into: The branch for the result. Your checkout is not touched.
        continue_: Build on what that branch holds already.
        setup: A command that makes a fresh worktree ready, such as "uv sync".
        copy: An ignored file or folder that each worktree needs, such as ".env".
        network: Let the commands use the network, as tests that listen on a port need to.
    """
    job = Migration(
        change=change,
        check=check,
        find=find,
        quick_check=quick_check,
        review=from_,
        into=into,
        builds_on_branch=continue_,
        network=network,
        worktree=cowo.Worktree(setup=setup, copy=copy),
    )
    try:
        cowo.run(migrate(job, stop_at_plan=plan))
    finally:
        if job.outcome:
            print(job.outcome)
    return 1 if job.is_unfinished else 0


async def migrate(job: Migration, *, stop_at_plan: bool) -> None:
    change = f"{FIX_FINDINGS if job.review else ''}{job.change}".strip()

    async def find(tree: str | None) -> list[Place]:
        prompt = FIND.format(change=change + details(job.findings))
        found = await cowo.agent(
            prompt + LOOK_AGAIN.format(tree=tree, files=", ".join(job.changed_files()))
            if tree
            else prompt,
            label="look again" if tree else "find the places",
            schema=list[Place],
            check=check_places,
            worktree=job.worktree,
            sandbox="read-only",
            code_only=True,
        )
        return found.value

    async def edit(group: list[Place]) -> cowo.Changes[PlaceReport]:
        files = [file for place in group for file in place.files]
        first, *others = files
        prompt = CHANGE.format(files=", ".join(files), change=change, details=details(group))
        if earlier := group[0].after:
            prompt += BUILDS_ON.format(files=", ".join(earlier))
        label = f"{first} and {len(others)} more" if others else first
        if tries := job.tries_at(group[0]):
            prompt += AGAIN.format(number=tries + 1)
            label += f", try {tries + 1}"
        return await cowo.agent(
            prompt, label=label, schema=PlaceReport, worktree=job.worktree, code_only=True
        )

    async with job:
        while places := await job.next_round(find):
            if stop_at_plan and await job.stop_at_plan(places):
                return
            for stage in in_stages(places):
                groups = job.groups(stage)
                await job.land(
                    groups, await cowo.parallel(map(edit, groups), return_exceptions=True)
                )


def details(places: list[Place]) -> str:
    """Return the prompt text that gives each place's own task, for the places that have one."""
    return "".join(
        f"\nIn {', '.join(place.files)}:\n{textwrap.indent(place.task, '  ')}\n"
        for place in places
        if place.task
    )


if __name__ == "__main__":
    cyclopts.run(main)
