"""A pool of agents gets through its jobs although every third answer crashes a member."""

import itertools

import cowo

WORDS = ["actor", "mailbox", "supervisor", "restart", "deadlock", "backoff"]


async def main() -> dict[str, str]:
    answers = itertools.count(1)

    async def sabotage(_answer: str) -> None:
        if next(answers) % 3 == 0:
            raise RuntimeError("an injected crash")

    async with cowo.actors() as system:
        pool = system.pool("definers", size=3, lean=True, check=sabotage, max_restarts=5)

        async def define(word: str) -> str:
            # The message that crashes an actor is not delivered again, so the asker retries.
            while True:
                try:
                    return await pool.ask(f"Define in one sentence: {word}")
                except cowo.ActorError as error:
                    if error.reason != "crashed":
                        raise

        definitions = await cowo.parallel(define(word) for word in WORDS)
        print(f"{sum(member.restarts for member in pool.children)} restarts")
        for dead in system.dead_letters:
            print(f"{dead.message!r}: {dead.error}")
    return dict(zip(WORDS, definitions, strict=True))


if __name__ == "__main__":
    for word, definition in cowo.run(main()).items():
        print(f"{word}: {definition}")
