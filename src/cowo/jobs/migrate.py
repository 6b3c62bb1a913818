"""Find the places that need a change, make it in a worktree for each, and land what passes.

cowo run migrate.py "Use pathlib instead of os.path" --check "pytest -q" --budget 5usd
"""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import cyclopts
from cyclopts import Parameter
from pydantic import BaseModel, Field

import cowo

FIND = """\
Find every place in this project that needs this change, but make none:

{change}

Each place goes to another agent, and is tested by itself. So give each file a place of its own,
unless several must change together for the tests to pass. Leave out generated and vendored files.
"""
CHANGE = """\
Make this change in {files}:

{change}

Other agents change the other files, so touch none unless you must. `{check}` has to pass
afterwards. Do not weaken a test to get there.
"""


class Place(BaseModel):
    files: list[str] = Field(min_length=1, description="Paths from the current folder.")


def main(
    change: str,
    /,
    *,
    check: str,
    setup: str | None = None,
    into: str = "migrated",
    network: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Make a change across the project, and land what passes the check on a branch.

    Args:
        change: What to change, in plain words.
        check: A command that must pass before and after, such as "pytest -q".
        setup: A command that makes a fresh worktree ready, such as "uv sync".
        into: The branch for the result. Your checkout is not touched.
        network: Let the check use the network, as tests that listen on a port need to.
    """
    tests = cowo.command(check, network=network)
    tree = cowo.Worktree(setup=setup)

    def files_exist(places: list[Place]) -> bool | str:
        files = Counter(file for place in places for file in place.files)
        wrong = [file for file, count in files.items() if count > 1 or not Path(file).is_file()]
        return not wrong or f"These are not files, or are in two places: {wrong}"

    def make_change(place: Place) -> cowo.Task[Any]:
        files = ", ".join(place.files)
        prompt = CHANGE.format(files=files, change=change, check=check)
        return cowo.task(prompt, label=files, worktree=tree, check=tests)

    find = cowo.task(
        FIND.format(change=change),
        label="find the places",
        schema=list[Place],
        sandbox="read-only",
        check=files_exist,
    )
    passes_now = cowo.command(check, network=network, worktree=tree)  # If not, no agent is paid.
    changes = find.after(passes_now) >> cowo.each(make_change)
    landing = cowo.dag(changes >> cowo.land(into=into, check=tests)).run()
    if landing.rejected:
        raise cowo.WorkFailed(str(landing))
    print(landing if landing.commit else "Nothing needed the change.")


if __name__ == "__main__":
    cyclopts.run(main)
