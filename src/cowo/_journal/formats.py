"""This module defines the journal's tables, as the SQL that upgrades each format to the next.

The journal is a run's SQLite database. Its `facts` table records the state of the project's files
and who changed them, so that a resumed run can tell whether its saved answers are still valid.
"""

_FORMAT_1 = (
    "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE results (
        key TEXT PRIMARY KEY, stage TEXT NOT NULL, answer TEXT NOT NULL, details TEXT NOT NULL)""",
    """CREATE TABLE history (
        key TEXT NOT NULL, position INTEGER NOT NULL, item TEXT NOT NULL,
        PRIMARY KEY (key, position))""",
    "CREATE TABLE branches (key TEXT PRIMARY KEY, name TEXT NOT NULL)",
    """CREATE TABLE spend (
        id INTEGER PRIMARY KEY, model TEXT NOT NULL, label TEXT NOT NULL, input INTEGER NOT NULL,
        cached INTEGER NOT NULL, output INTEGER NOT NULL, reasoning INTEGER NOT NULL)""",
    """CREATE TABLE gates (
        key TEXT PRIMARY KEY, name TEXT NOT NULL, question TEXT NOT NULL, approved INTEGER,
        open INTEGER NOT NULL)""",
    "CREATE TABLE events (id INTEGER PRIMARY KEY, batch TEXT NOT NULL)",
    """CREATE TABLE commands (
        id INTEGER PRIMARY KEY AUTOINCREMENT, verb TEXT NOT NULL, arguments TEXT NOT NULL,
        taken INTEGER NOT NULL DEFAULT 0, reply TEXT)""",
)
_FORMAT_2 = (
    """CREATE TABLE facts (
        kind TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, name))""",
    "ALTER TABLE spend ADD COLUMN cache_write INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE spend ADD COLUMN estimated INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE spend ADD COLUMN tier TEXT",
    "ALTER TABLE spend ADD COLUMN bill TEXT",
    "ALTER TABLE spend ADD COLUMN budgets TEXT NOT NULL DEFAULT ''",
    """UPDATE spend SET bill =
            (SELECT trim(value, '"') FROM meta WHERE name = 'identity') || ':' || id""",
    "CREATE UNIQUE INDEX spend_by_bill ON spend (bill)",
    """CREATE TABLE in_flight (
            bill TEXT PRIMARY KEY, model TEXT NOT NULL, label TEXT NOT NULL, tier TEXT,
            input INTEGER NOT NULL, cached INTEGER NOT NULL, output INTEGER NOT NULL,
            reasoning INTEGER NOT NULL, cache_write INTEGER NOT NULL,
            estimated INTEGER NOT NULL, budgets TEXT NOT NULL)""",
)
_FORMAT_3 = (
    "ALTER TABLE results ADD COLUMN kind TEXT NOT NULL DEFAULT 'value'",
    """UPDATE results SET kind = CASE
        WHEN key IN (SELECT key FROM gates) THEN 'gate'
        WHEN details = '{"item": true}' THEN 'item'
        WHEN details = '{}' OR details LIKE '{"lost":%' THEN 'value'
        ELSE 'agent' END""",
    # A resumed run searches the folders that git ignores for files that changed after the time in
    # 'surveys start'. Format 2 did not keep when agents' shell commands ran, so their changes would
    # look like someone else's. The search therefore starts from the time at which the run last
    # checked the project's files, which the 'folder' fact holds.
    "INSERT INTO facts SELECT 'surveys start', name, value FROM facts WHERE kind = 'folder'",
    # If an agent's shell command named a folder, format 2 stored a 32-digit hash of the sizes and
    # times of its files. Format 3 stores the word "folder", so the hash would look like a change.
    """UPDATE facts SET value = '[null, "folder", true]'
        WHERE kind = 'file' AND value LIKE '[null, "%", true]' AND length(value) = 48""",
    # An 'activity' is a period in which an agent or the user's code may have written files. If all
    # of those files are known ("only_named"), format 2 listed them as "names", and format 3 lists
    # them as "targets".
    """UPDATE facts SET value = replace(value, '"names":', '"targets":')
        WHERE kind = 'activity' AND value LIKE '%"only_named": true%'""",
    # In format 2, "may_commit" meant that the activity was able to make a git commit. In format 3
    # it means that such a git command was seen to run, which format 2 did not record.
    """UPDATE facts SET value = replace(value, '"may_commit": true', '"may_commit": false')
        WHERE kind = 'activity'""",
)


def statements_after(version: int) -> list[str]:
    """Return the SQL that brings a journal of this format up to date. An empty one has format 0."""
    formats = _FORMAT_1, _FORMAT_2, _FORMAT_3
    return [statement for statements in formats[version:] for statement in statements]
