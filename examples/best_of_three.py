"""Make three attempts at a change, each in its own worktree, and let a judge choose.

cowo run examples/best_of_three.py "Make the parser accept trailing commas."
"""

import sys

from pydantic import BaseModel

from cowo import Changes, dag, step, task

GOAL = sys.argv[1]
APPROACHES = {
    "smallest": "Make the smallest change that works.",
    "test first": "Write a failing test first, and then make it pass.",
    "root cause": "Find the root cause first, and restructure the code if that helps.",
}


class Verdict(BaseModel):
    reasons: str
    branch: str


def diffs_by_branch(attempts: list[Changes[str]]) -> dict[str, str]:
    if diffs := {attempt.branch: attempt.diff for attempt in attempts if attempt.branch}:
        return diffs
    raise RuntimeError("no attempt changed anything")


def brief(diffs: dict[str, str]) -> str:
    shown = "\n\n".join(f"## Branch {branch}\n{diff}" for branch, diff in diffs.items())
    return f"Choose the branch that best meets this goal: {GOAL}\n\n{shown}"


def names_an_attempt(verdict: Verdict) -> str | None:
    branches = graph[candidates].result
    return None if verdict.branch in branches else f"Choose one of: {', '.join(branches)}"


attempts = [task(f"{GOAL}\n{how}", label=name, worktree=True) for name, how in APPROACHES.items()]
candidates = attempts >> step(diffs_by_branch, join="succeeded")
judge = candidates.then(brief, label="judge", schema=Verdict, check=names_an_attempt, lean=True)

graph = dag(judge)
verdict = graph.run()
print(f"{verdict.reasons}\nTo take it: git merge {verdict.branch}")
