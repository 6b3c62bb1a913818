"""Whatever a user or a tool hands to the model arrives as what it is, or fails with the reason."""

import datetime
import io
import json
import random
from typing import Annotated, Any

import pydantic
import pytest
from PIL import Image

import cowo
from cowo import agent, dag, step, task
from cowo._agents.arguments.content import for_model
from cowo.testing import Call, scripted_model
from tests.support import MODELS, in_turn, using_tool


def picture(kind, **how):
    image, file = Image.frombytes("L", (64, 64), random.Random(1).randbytes(4096)), io.BytesIO()
    image.save(file, kind, **how)
    return file.getvalue()


def images_in(request):
    return json.dumps(request.body["input"]).count('"type": "input_image"')


async def test_each_kind_of_image_arrives_whatever_its_name(model, tmp_path):
    kinds = "PNG", "JPEG", "GIF", "WEBP"
    for kind in kinds:
        (tmp_path / f"{kind}.png").write_bytes(picture(kind))
    await agent("q", images=[f"{kind}.png" for kind in kinds])
    assert images_in(model.requests[0]) == 4


async def test_a_forks_images_stay_in_its_history(model, tmp_path):
    def fetch() -> bytes:
        return picture("PNG")

    (tmp_path / "photo.jpg").write_bytes(picture("JPEG"))
    async with cowo.session(tools=[fetch]) as source:
        await source.send("read")
        async with source.fork() as fork:
            model.reply = in_turn(Call("fetch"), "seen")
            await fork.send("look", images=["photo.jpg"])
            await agent("again", context=fork)
    assert images_in(model.requests[-1]) == 2
    assert "data:image/jpeg" in str(model.requests[-1].body)


async def test_an_image_that_would_not_arrive_is_refused(model, tmp_path):
    png, huge = picture("PNG"), io.BytesIO()
    Image.new("1", (9_000, 9_000)).save(huge, "PNG")
    for data, complaint in [
        (b"", "is empty"),
        (b"<html>Not found</html>", "not a PNG"),
        (picture("BMP"), "not a PNG"),
        *((picture(kind)[:1500], "cut short") for kind in ("PNG", "JPEG", "GIF", "WEBP")),
        (png[:500] + bytes([png[500] ^ 1]) + png[501:], "damaged"),
        (picture("GIF", save_all=True, append_images=[Image.new("L", (64, 64))]), "animated"),
        (huge.getvalue(), "pixels"),
    ]:
        (tmp_path / "shot.png").write_bytes(data)
        with pytest.raises(cowo.InvalidArgument, match=f"shot.png.*{complaint}"):
            await agent("q", images=["shot.png"])
    with pytest.raises(cowo.InvalidArgument, match="pixels"):
        await dag(task("first"), task("q", images=["shot.png"])).arun()
    assert not model.requests


@pytest.mark.codex
async def test_what_a_tool_returns():
    def fetch() -> Any:
        return result

    with scripted_model(using_tool(Call("fetch"))) as model:
        for result in picture("JPEG"), Image.new("RGB", (8, 8)):  # noqa: B007
            await agent("q", tools=[fetch])
            assert images_in(model.requests[-1]) == 1
        for result, expected in [  # noqa: B007
            ("naïve".encode(), "got: naïve"),
            (picture("PNG")[:99], "cut short"),
            ({"file": b"\xff\xfe"}, "not UTF-8"),
            ((n for n in range(3)), "of type generator"),
            ([Image.new("L", (1, 1))], "of type Image"),
            ("x" * 100_000, "tokens truncated"),
        ]:
            assert expected in await agent("q", tools=[fetch])


def test_a_step_cannot_hand_an_agent_what_has_no_text(model):
    with pytest.raises(cowo.CowoError, match="not UTF-8"):
        dag(step(lambda _: picture("PNG")) >> task("Describe it.")).run()
    assert not model.requests


def test_a_table_is_not_cut_to_its_ends():
    class Array:
        def __str__(self):
            return "[0 .. 3]"

        def tolist(self):
            return [0, 1, 2, 3]

    assert for_model(Array(), "it") == "[0, 1, 2, 3]"


def book(
    at: tuple[float, float],
    day: datetime.date,
    seats: Annotated[int, pydantic.Field(ge=1, le=47)] = 23,
    title: list = [],  # noqa: B006
) -> None:
    """Book a table."""


def plain(text: str, limit: int | None = None) -> None:
    """Needs no more than codex keeps."""


Form = pydantic.create_model(
    "Form", **{f"f{n}": (int, pydantic.Field(description=f"Meaning {n}. " * 9)) for n in range(60)}
)


def submit(form: Form) -> None: ...


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.codex
async def test_the_model_is_told_all_that_a_tool_accepts(name):
    with scripted_model(model=name) as model:
        await agent("q", lean=True, tools=[book, plain, submit])
    told = json.dumps(model.requests[0].tools).replace('\\"', '"')
    for fact in '"maximum":47', '"default":23', '"format":"date"', '"maxItems":2', "Meaning 59":
        assert fact in told
    assert "Array<string>" not in told and '"items": {"type": "string"}' not in told
    assert told.count("must fit this JSON Schema") == 2
