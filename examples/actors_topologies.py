"""This example builds a fan-out, a pipeline and a DAG twice: with built-ins, and with actors.

Both ways send the same prompts, so a model that is deterministic gives the same results.
"""

from collections.abc import Awaitable, Callable

from pydantic import BaseModel

import cowo

TOPICS = ["mailboxes", "supervisors", "pools"]


class Item(BaseModel):
    index: int
    text: str


def explain(topic: str) -> str:
    return f"Explain {topic} in two sentences."


def shorten(text: str) -> str:
    return f"Say this in ten words: {text}"


def merge(texts: list[str]) -> str:
    return "Merge these into one paragraph:\n" + "\n".join(texts)


def stage(
    agents: cowo.Actor, prompt: Callable[[str], str], following: cowo.Actor
) -> Callable[[Item], Awaitable[None]]:
    """Return a handler that has an agent work on an item, and passes the result on."""

    async def handle(item: Item) -> None:
        text = await agents.ask(prompt(item.text))
        await following.tell(Item(index=item.index, text=text))

    return handle


def agents_of(system: cowo.ActorSystem) -> cowo.Actor:
    # The built-ins give every prompt a fresh thread.
    return system.pool("agents", size=len(TOPICS), remember=False)


async def feed(first: cowo.Actor) -> None:
    for index, topic in enumerate(TOPICS):
        await first.tell(Item(index=index, text=topic))


def in_order(items: list[Item]) -> list[str]:
    by_index = {item.index: item.text for item in items}
    return [by_index[index] for index in range(len(TOPICS))]  # A lost item is an error.


async def fan_out() -> list[str]:
    return await cowo.parallel(cowo.agent(explain(topic)) for topic in TOPICS)


async def fan_out_of_actors() -> list[str]:
    results: list[Item] = []
    async with cowo.actors() as system:
        sink = system.spawn("sink", results.append)
        await feed(system.pool("explain", stage(agents_of(system), explain, sink), size=3))
    return in_order(results)


async def pipeline() -> list[str]:
    return await cowo.pipeline(
        TOPICS, lambda topic: cowo.agent(explain(topic)), lambda text: cowo.agent(shorten(text))
    )


async def pipeline_of_actors() -> list[str]:
    results: list[Item] = []
    async with cowo.actors() as system:
        agents = agents_of(system)
        sink = system.spawn("sink", results.append)
        second = system.pool("shorten", stage(agents, shorten, sink), size=3)
        await feed(system.pool("explain", stage(agents, explain, second), size=3))
    return in_order(results)


async def graph() -> str:
    parts = [cowo.task(explain(topic)) for topic in TOPICS]
    return await cowo.dag(parts >> cowo.task(merge) >> cowo.task(lambda u: shorten(u[0]))).arun()


async def graph_of_actors() -> str:
    inputs: list[Item] = []
    results: list[Item] = []

    async def join(item: Item) -> None:
        inputs.append(item)
        if len(inputs) == len(TOPICS):
            await last.tell(Item(index=0, text=await agents.ask(merge(in_order(inputs)))))

    async with cowo.actors() as system:
        agents = agents_of(system)
        sink = system.spawn("sink", results.append)
        last = system.spawn("shorten", stage(agents, shorten, sink))
        merger = system.spawn("merge", join)
        await feed(system.pool("explain", stage(agents, explain, merger), size=3))
    [result] = results
    return result.text


async def main() -> dict[str, tuple[object, object]]:
    with cowo.defaults(lean=True):
        return {
            "fan-out": (await fan_out(), await fan_out_of_actors()),
            "pipeline": (await pipeline(), await pipeline_of_actors()),
            "DAG": (await graph(), await graph_of_actors()),
        }


if __name__ == "__main__":
    for name, (built_in, of_actors) in cowo.run(main()).items():
        print(f"{name}\n  built-in: {built_in}\n  actors:   {of_actors}")
