"""The ready-made jobs, and the file handling that they and your copies of them share.

`review`, `migrate`, `map` and `blank` are scripts on the public API. `cowo new` copies them.
"""

from cowo._public import publish
from cowo.jobs._migration.migration import Migration
from cowo.jobs._migration.outcome import MigrationOutcome, PlaceOutcome
from cowo.jobs._migration.places import Place, PlaceReport, check_places, in_stages
from cowo.jobs._review.baseline import Baseline
from cowo.jobs._review.findings import SEVERITIES, Finding, Severity
from cowo.jobs._review.outcome import Review, ReviewFormat
from cowo.jobs._review.sources import Part, Sources, source_files
from cowo.jobs._table.fields import answer_type
from cowo.jobs._table.labelling import Labelling
from cowo.jobs._table.output import TableWriter
from cowo.jobs._table.reading import Table, read_table

__all__ = [
    "SEVERITIES",
    "Baseline",
    "Finding",
    "Labelling",
    "Migration",
    "MigrationOutcome",
    "Part",
    "Place",
    "PlaceOutcome",
    "PlaceReport",
    "Review",
    "ReviewFormat",
    "Severity",
    "Sources",
    "Table",
    "TableWriter",
    "answer_type",
    "check_places",
    "in_stages",
    "read_table",
    "source_files",
]
publish(__name__)
