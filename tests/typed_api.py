"""Checked by mypy and pyright in test_typing.py, and never run.

A line that is marked as an error must be one.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=error

from typing import Any, assert_type

from pydantic import BaseModel

import cowo
from cowo import (
    Changes,
    Task,
    agent,
    dag,
    each,
    gate,
    merge_tree,
    parallel,
    run,
    session,
    step,
    task,
)


class Verdict(BaseModel):
    ok: bool


class Review(BaseModel):
    worst: str


async def imperative() -> int:
    assert_type(await agent("x", effort="low"), str)
    assert_type(await agent("x", schema=Verdict), Verdict)
    assert_type(await agent("x", schema=list[Verdict]), list[Verdict])
    assert_type(await agent("x", schema={"type": "object"}), Any)
    assert_type(await agent("x", schema=Verdict, worktree=True), Changes[Verdict])
    assert_type(await session().send("x", schema=Verdict), Verdict)
    assert_type(await session(worktree=True).send("x"), Changes[str])
    assert_type(await session(schema=Verdict).send("x"), Verdict)
    assert_type(await session(schema=Verdict).fork().send("x", schema=Review), Review)
    assert_type(await session(schema=Verdict, worktree=True).send("x"), Changes[Verdict])
    assert_type(await session(schema=Verdict, worktree=True).send("x", schema=int), Changes[int])
    assert_type(await cowo.map("x", ["a"]), list[str])
    assert_type(await cowo.map("x", ["a"], schema=Verdict), list[Verdict])
    async for verdict in cowo.map("x", ["a"], schema=Verdict):
        assert_type(verdict, Verdict)
    assert_type(await dag(task("a", schema=Verdict)).arun(), Verdict)
    assert_type(await parallel([lambda: agent("x", schema=Verdict)]), list[Verdict])
    await agent("x", sandbox="readonly")  # type: ignore[call-overload]
    return 0


def declarative() -> None:
    assert_type(run(imperative()), int)
    assert_type(dag([task("a"), task("b")] >> task("c", schema=Verdict)).run(), Verdict)
    assert_type(dag(task("a"), task("b")).run(), list[Any])
    assert_type(dag(task("a") >> step(len)).run(), int)
    assert_type(dag(task("a") >> each(lambda item: task(item))).run(), list[str])
    assert_type(dag(task("a") >> merge_tree("m", schema=Verdict)).run(), Verdict)
    assert_type(dag(task("a") >> cowo.map("m", schema=Verdict)).run(), list[Verdict])
    assert_type(dag(task("a") >> each(lambda item: task(item, schema=int))).run(), list[int])
    assert_type(dag(step(count_later)).run(), int)
    assert_type(dag(step(lambda ups: count_later(ups))).run(), int)
    assert_type(dag(step(lambda ups: [Review(worst="x")])).run(), list[Review])


async def count_later(ups: list[Any]) -> int:
    return len(ups)


async def fix_later(review: Review) -> str:
    return review.worst


def types_follow_the_edges() -> None:
    review = task("a", schema=Review)
    patch = review.then(lambda found: found.worst, schema=Verdict)
    assert_type(patch, Task[Verdict])
    assert_type(review.then(fix_later, effort="low"), Task[str])
    assert_type(review.then("Fix it.", schema=list[int], worktree=True), Task[Changes[list[int]]])
    assert_type(patch.then(lambda verdict: str(verdict.ok), worktree=True), Task[Changes[str]])
    review.then(lambda found: found.wurst)  # type: ignore[attr-defined]
    patch.then(fix_later)  # type: ignore[arg-type]

    graph = dag(patch)
    assert_type(graph[review].result, Review)
    assert_type(graph["a"].result, Any)

    assert_type(dag(review >> gate("Go on?")).run(), Review)
    assert_type(dag(review >> gate("Which?", schema=Verdict)).run(), Verdict)
    assert_type(dag(review >> gate("Which?", schema={"type": "integer"})).run(), Any)
    assert_type(dag([review, patch] >> gate("Go on?")).run(), Any)
    (review >> gate("Go on?")).then(lambda found: found.wurst)  # type: ignore[attr-defined]


def landing() -> None:
    tests = cowo.command("pytest -q")
    fix = task("a", schema=Review).then(fix_later, worktree=cowo.Worktree(), check=tests)
    assert_type(fix, Task[Changes[str]])
    landed = dag(fix >> gate("Land?") >> cowo.land(into="main", check=tests)).run()
    assert_type(landed, cowo.Landing)
    assert_type(landed.branch, str)
