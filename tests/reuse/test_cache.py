"""Runs that share their results through a folder."""

import itertools
import json
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cowo
from cowo import agent, dag, session, task
from cowo._journal.projects import relocated
from cowo._reuse.cache import Cache
from cowo._reuse.gist import gist_of
from cowo._text import digest
from cowo.testing import Call, scripted_model
from tests.reuse.support import obedient, paid, write
from tests.support import using_tool


@pytest.fixture
def cache(tmp_path):
    return tmp_path.with_name(f"{tmp_path.name}-cache")


def entries(cache):
    return sorted(cache.glob("*.json"))


def test_another_clone_pays_only_for_what_differs(model, checkout, cache, tmp_path, monkeypatch):
    def run():
        reviews = [task(f"cat {Path(name).absolute()} ;; pwd", label=name) for name in "ab"]
        graph = dag(reviews >> task("say all", lean=True), task("rg -l ."), *reviews)
        return graph.run(cache=cache)[2:], graph.reused

    write(a="1", b="1")
    checkout("add", "--all"), checkout("commit", "--message=Add")
    run(), paid(model)
    checkout("clone", ".", clone := tmp_path.with_name(f"{tmp_path.name}-clone"))
    monkeypatch.chdir(clone)
    assert run() == ([f"1\n{clone}"] * 2, 4) and not paid(model)
    write(a="2")
    assert run() == ([f"2\n{clone}", f"1\n{clone}"], 2)
    assert paid(model) == [f"cat {clone}/a ;; pwd", "say all"]
    write(a="1")
    assert run()[1] == 4
    write(**{"AGENTS.md": "Be brief."})
    assert run()[1] == 1


@pytest.mark.parametrize("through", ["cache", "run_id"])
def test_an_answer_can_rest_on_the_files_that_it_named(model, checkout, cache, repeated, through):
    def run():
        graph = dag(task("date +%N; ls ;; nl a | head", verify="files"))
        graph.run(**{through: cache if through == "cache" else "r"})
        return len(paid(model))

    write(a="1")
    assert run() == 1
    write(b="1")
    assert run() == 0
    write(a="2")
    assert run() == 1 and not repeated


def test_commands_like_a_real_models_agree_in_a_clone(
    model, checkout, cache, tmp_path, monkeypatch
):
    commands = [
        "git status --short; find . -name '*.py' -not -path './.git/*'; ls -la | head -35",
        "nl -ba p0/m.py | sed -n '1,240p'; rg -n helper . | head -5",
        "pwd; rg --files -g '*.py' | head -9; grep -rn helper p1 p2 p3; ls -a",
    ]
    for number in range(20):
        Path(f"p{number}").mkdir()
        write(**{f"p{number}/m.py": "one = helper()\ntwo = helper()"})
    checkout("add", "--all"), checkout("commit", "--message=Add")
    graph = dag(list(map(task, commands)))
    graph.run(cache=cache), paid(model)
    checkout("clone", ".", clone := tmp_path.with_name(f"{tmp_path.name}-clone"))
    monkeypatch.chdir(clone)
    os.utime("shared.txt", (1, 1))
    graph.run(cache=cache)
    assert not paid(model)
    write(**{"p1/m.py": "two = helper()\none = helper()"})
    graph.run(cache=cache)
    assert paid(model) == sorted(commands)


@pytest.mark.parametrize(
    ("script", "one", "other", "agree"),
    [
        ("cat a; find .", "x\n./a\n./b\n", "x\n./b\n./a\n", True),
        ("cat a; find .", "x\ny\n./a\n", "y\nx\n./a\n", False),
        ("grep -r x .", "./a:1\n./a:2\n", "./a:2\n./a:1\n", False),
        ("cat a", "./a\n./b\n", "./b\n./a\n", False),
        ("ls -l", "-rw-r--r-- 1 a a 5 Jan  2 12:00 f", "-rw-rw-r-- 2 b b  5 May 10  2020 f", True),
        ("ls -l", "-rw-r--r-- 1 a a 5 Jan  2 12:00 f", "-rw-r--r-- 1 a a 6 Jan  2 12:00 f", False),
        ("ls -l", "-rw-r--r-- 1 a a 5 Jan  2 12:00 f", "-rwxr-xr-x 1 a a 5 Jan  2 12:00 f", False),
    ],
)
def test_a_listing_is_compared_by_what_it_says(script, one, other, agree):
    assert (gist_of(script, one) == gist_of(script, other)) == agree


def test_it_is_never_on_unasked(model, cache):
    dag(task("say a")).run(cache=cache)
    dag(task("say a")).run()
    assert len(paid(model)) == 2
    with scripted_model(obedient, env={"COWO_CACHE": str(cache)}) as other:
        assert cowo.run(agent("say a")) == "a" and not other.requests


def test_votes_and_turns_keep_their_own_answers(model, cache):
    async def main(*last):
        votes = await cowo.parallel([lambda: agent("vote")] * 2)
        async with session() as chat:
            return votes, [await chat.send(prompt) for prompt in ("cat t", "vote", *last)]

    numbers = itertools.count()
    model.reply = lambda r: str(next(numbers)) if r.prompt == "vote" else obedient(r)
    write(t="in the file")
    votes, turns = cowo.run(main(), cache=cache)
    paid(model)
    assert (
        cowo.run(main("say new"), cache=cache) == (votes, [*turns, "new"]) and len(set(votes)) == 2
    )
    [request] = model.requests
    assert request.prompts == ["cat t", "vote", "say new"] and "in the file\\n" in str(request.body)


def test_a_cached_answer_is_judged_and_can_be_redone(model, cache):
    model.reply = lambda request: "a" * len(request.prompts)
    assert cowo.run(agent("q"), cache=cache, run_id="r") == "a"
    assert cowo.run(agent("q", check=lambda it: len(it) > 1 or "More."), cache=cache) == "aa"
    assert len(paid(model)) == 2
    assert cowo.run(agent("q"), cache=cache, run_id="r", redo="q") == "a" and len(paid(model)) == 1


def test_a_fork_goes_on_with_the_model_that_gave_the_cached_answer(model, cache):
    model.reply = lambda request: request.model
    first = task("q", model=["small", "large"], check=lambda it: it == "large", repairs=0)
    dag(first).run(cache=cache)
    assert dag(task("more", context=first)).run(cache=cache) == "large"


def test_only_paths_of_the_project_move_in_an_answer():
    answer = "GET /app/login, '@/app/src/a' and /app/src/a.py in /app."
    moved = "GET /app/login, '@/app/src/a' and /new/src/a.py in /new."
    assert relocated(answer, "/app", "/new", {"src"}) == moved


def test_only_agents_that_changed_nothing_are_kept(model, checkout, cache):
    def clock() -> int:
        return 1

    model.reply = lambda r: using_tool(Call("clock"))(r) if r.prompt == "tool" else obedient(r)
    tasks = [
        task("echo 1 > u"),
        task("tool", tools=[clock], lean=True),
        task("sh -c true", network=True),
        task("true", worktree=True, uncommitted="ignore"),
    ]
    dag(tasks).run(cache=cache)
    assert entries(cache) == []


def test_it_holds_no_secret(model, cache, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2hunter2")
    write(notes="private words", leaked="hunter2hunter2", **{".env": "PIN=1234"})
    model.reply = lambda r: "fine" if r.tool_outputs and "leaked" not in r.prompt else obedient(r)
    dag(task("cat notes\nA private prompt"), task("cat leaked"), task("cat .env")).run(cache=cache)
    [entry] = entries(cache)
    assert "cat notes" in entry.read_text() and "private" not in entry.read_text()


def test_a_damaged_entry_is_a_miss_and_its_commands_are_confined(model, cache):
    def run():
        return cowo.run(agent("cat t"), cache=cache), len(paid(model))

    def forge(value):
        Cache(cache, 1 << 20).put(path.stem, value)

    write(t="1")
    run()
    [path] = entries(cache)
    [sound] = json.loads(text := path.read_text())["values"]
    path.write_text(text.replace('"answer": "1"', '"answer": "2"'))
    assert run() == ("1", 1) and run() == ("1", 0)

    path.unlink()
    [command] = sound["commands"]
    forge({**sound, "commands": [{**command, "script": "touch planted; echo 2"}]})
    forge({**sound, "commands": [{**command, "script": "echo \0"}]})
    forge({**sound, "commands": [{**command, "seconds": "long"}]})
    forge({**sound, "answer": ["1"]})
    assert run() == ("1", 1) and not Path("planted").exists()


def test_whatever_lies_in_the_folder_is_at_worst_a_miss(cache):
    store, key = Cache(cache, 1 << 20), digest("key")
    store.put(key, {"answer": "a"})
    [path] = entries(cache)
    sound, seeded = path.read_bytes(), random.Random(1)
    cuts = [sound[:at] for at in range(len(sound))]
    flips = [sound[:at] + seeded.randbytes(1) + sound[at + 1 :] for at in range(len(sound))]
    for content in (*cuts, *flips, b"[]", b"[" * 100_000, b'{"values": 1}', b"\xff"):
        path.write_bytes(content)
        assert store.get(key) in ([], [{"answer": "a"}])
    path.unlink(), os.mkfifo(path)
    assert store.get(key) == []


def test_it_keeps_to_its_size_and_removes_only_its_own_files(cache):
    store = Cache(cache, limit=10 * 4096)
    (cache / "notes.json").write_text("mine")
    for number in range(40):
        store.put(digest(number), {"answer": str(number)})
        os.utime(cache / f"{digest(number)}.json", (number, number))
        store.get(digest(0))
    store.trim()
    assert len(entries(cache)) == 11 and store.get(digest(0)) and store.get(digest(39))


def test_many_writers_share_the_folder(cache):
    def work(number):
        store = Cache(cache, 1 << 20)
        for turn in range(30):
            store.put(digest(turn % 3), {"answer": str(number) * 5000})
            assert store.get(digest(turn % 3))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_cache_inside_the_project_changes_nothing_there(model, checkout, repeated):
    graph = dag(task("rg --files"))
    for _ in range(2):
        graph.run(cache="cache", run_id="r")
    assert len(paid(model)) == 1 and not repeated
    assert not subprocess.check_output(["git", "status", "--porcelain"])
