"""One CSV file labelled by each client. A client is a whole command, with its start and its end."""

import asyncio
import csv
import json
import resource
import subprocess
from pathlib import Path

from benchmarks.trials import Figures, require, timed

LABELS = ["billing", "delivery", "fault", "other"]
PROMPT = "Sort this support ticket by its topic."
MODEL = "gpt-4.1-mini"
"""The peers' model. It is in fenic's catalogue, and the scripted service ignores the name."""
INPUT = "tickets.csv"
OUTPUT = "labelled.csv"
_BYTES_PER_BLOCK = 512


def label_of(text: str) -> str:
    """Each ticket has its own right answer, so that a row with its neighbour's is noticed."""
    return LABELS[int(text.split("#")[1].split()[0]) % len(LABELS)]


def command(words: list[str], rows: int) -> Figures:
    Path(OUTPUT).unlink(missing_ok=True)
    with timed() as figures:
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    with Path(OUTPUT).open(newline="") as file:
        require(sum(row["topic"] == label_of(row["text"]) for row in csv.DictReader(file)), rows)
    blocks = resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock
    return {**figures, "written": blocks * _BYTES_PER_BLOCK}


def plain_client(url: str, slots: int) -> None:
    """What a user would write: one request for each row, and no record of any until the end."""
    from openai import AsyncOpenAI

    schema = {
        "type": "object",
        "properties": {"topic": {"type": "string", "enum": LABELS}},
        "required": ["topic"],
        "additionalProperties": False,
    }
    form = {"type": "json_schema", "json_schema": {"name": "a", "strict": True, "schema": schema}}
    with Path(INPUT).open(newline="") as file:
        rows = list(csv.DictReader(file))
    waiting = iter(rows)

    async def work(client: AsyncOpenAI) -> None:
        for row in waiting:
            messages = [
                {"role": "system", "content": PROMPT},
                {"role": "user", "content": row["text"]},
            ]
            reply = await client.chat.completions.create(
                model=MODEL, messages=messages, response_format=form
            )
            row.update(json.loads(reply.choices[0].message.content))

    async def everything() -> None:
        async with AsyncOpenAI(base_url=url) as client:
            await asyncio.gather(*(work(client) for _ in range(slots)))

    asyncio.run(everything())
    with Path(OUTPUT).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def fenic_client(url: str, per_minute: int) -> None:
    """Fenic has no limit on requests at once, so it is told the rate that the model can serve."""
    import fenic

    model = fenic.OpenAILanguageModel(model_name=MODEL, rpm=per_minute, tpm=10**9, base_url=url)
    semantic = fenic.SemanticConfig(language_models={"scripted": model})
    session = fenic.Session.get_or_create(fenic.SessionConfig(app_name="bench", semantic=semantic))
    tickets = session.read.csv(INPUT)
    tickets.with_column("topic", fenic.semantic.classify("text", LABELS)).write.csv(OUTPUT)
    session.stop()
