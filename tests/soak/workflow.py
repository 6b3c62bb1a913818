"""A random workflow of all the features, and a model whose answers depend on their input."""

import contextlib
import hashlib
import json
import random
import subprocess
import sys

import cowo
from cowo import dag, each, gate, step, task
from cowo.testing import Call, shell

FILES = 4
KINDS = "read", "tool", "fork", "gate", "scope", "ladder", "map", "each", "land", "session"


def short_hash(*parts):
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]


def answer(request):
    """The same for the same work, however often that was cut off and carried on."""
    prompt = request.prompt
    if prompt.startswith("{"):
        items = json.loads(prompt)
        hashes = {number: short_hash(item) for number, item in items.items()}
        return hashes.get("item", hashes)
    verb, name = next(p for p in reversed(request.prompts) if p.startswith("do ")).split()[1:3]
    results = [out for out in request.tool_outputs if "result:" in out]
    if verb in ("read", "write", "tool") and not results:
        return {
            "read": shell(f'echo "result: $(cat file{name}.txt) $SOAK_TOKEN"'),
            "write": shell(f"echo {short_hash(prompt)} > {name}.txt && echo result: written"),
            "tool": Call("look_up", {"name": name}),
        }[verb]
    if verb == "climb":
        return request.model
    asked = [each for each in request.prompts if each.startswith("do ")]
    return short_hash(asked, [out.strip() for out in results[-1:]])


def build(seed):
    chance, nodes, agents = random.Random(seed), [], []
    for number in range(chance.randint(3, 6)):
        kind = chance.choice(KINDS)
        node = make(kind, number, chance, agents, chance.sample(nodes, min(len(nodes), 2)))
        nodes.append(node)
        agents += [node] * (kind in ("read", "tool"))
    return dag(nodes)


def make(kind, number, chance, agents, upstream):
    label, file = f"{kind}{number}", chance.randrange(FILES)
    upstream = upstream[: chance.randint(0, 2)]

    def asking(verb, name=label):
        return lambda ups: f"do {verb} {name} {short_hash(label, ups)}"

    def look_up(name: str) -> str:
        """Look a name up."""
        return f"result: {short_hash(name, label)}"

    async def in_scope(ups):
        with cowo.Limits(budget=10_000_000, concurrency=1):
            prompts = [asking("say", f"{label}-{n}")(ups) for n in range(2)]
            return await cowo.parallel([cowo.agent(each, lean=True) for each in prompts])

    async def in_session(ups):
        async with cowo.session() as talk:
            return [await talk.send(asking(verb, file)(ups)) for verb in ("read", "say")]

    items = step(lambda ups: [short_hash(label, ups, n) for n in range(5)], label=f"items{number}")
    match kind:
        case "read":
            return upstream >> task(asking("read", file), label=label, sandbox="read-only")
        case "tool":
            return upstream >> task(asking("tool"), label=label, tools=[look_up])
        case "fork":
            context = chance.choice(agents or [task(asking("say", "root"), label=f"root{number}")])
            return upstream >> task(asking("read", file), label=label, context=context)
        case "gate":
            return upstream >> gate("Go on?", label=label)
        case "scope":
            return upstream >> step(in_scope, label=label)
        case "session":
            return upstream >> step(in_session, label=label)
        case "ladder":
            options = {"model": ["small", "large"], "check": lambda it: it == "large", "repairs": 0}
            return upstream >> task(asking("climb"), label=label, lean=True, **options)
        case "map":
            return (
                upstream >> items >> cowo.map("Hash it.", batch=chance.choice([1, 3]), label=label)
            )
        case "each":
            return (
                upstream >> items >> each(lambda it: task(f"do say {it}", lean=True), label=label)
            )
    fixes = [
        upstream >> task(asking("write", f"{label}-{n}"), label=f"{label}-{n}", worktree=True)
        for n in range(2)
    ]
    landing = fixes >> cowo.land(into=label, check=cowo.command("test -f file0.txt"))
    return landing >> step(lambda ups: git("rev-parse", f"{label}^{{tree}}"), label=f"tree{number}")


def git(*arguments):
    return subprocess.check_output(["git", *arguments], text=True).strip()


def run(seed, **options):
    def approve(event):
        if isinstance(event, cowo.events.TaskChanged) and event.state == "waiting":
            with contextlib.suppress(cowo.InvalidArgument):  # The run has stopped meanwhile.
                cowo.approve(event.run_id, event.task_id)

    with cowo.events.listen(approve, text=False), cowo.defaults(retries=50, idempotent=True):
        return build(seed).run(live=False, **options)


if __name__ == "__main__":
    from cowo._runtime.runtime import current_runtime

    current_runtime().throttle.first_backoff = 0.02
    print(json.dumps(run(int(sys.argv[1]), **json.loads(sys.argv[2]))))
