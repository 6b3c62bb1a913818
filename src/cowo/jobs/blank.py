"""A workflow to start from: list some items, work on each, and merge the results.

cowo run blank.py "error handling" --rehearse
"""

import cyclopts

import cowo


def main(topic: str, /) -> None:
    """Explain how this project deals with a topic.

    Args:
        topic: What to look into.
    """

    def explain(file: str) -> cowo.Task[str]:
        return cowo.task(f"Explain how {file} deals with {topic}.", label=file)

    find = cowo.task(f"List up to five files that deal with {topic}.", schema=list[str])
    merge = cowo.merge_tree("Merge these into one short explanation.", lean=True)
    print(cowo.dag(find >> cowo.each(explain) >> merge, sandbox="read-only").run())


if __name__ == "__main__":
    cyclopts.run(main)
