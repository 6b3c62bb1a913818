"""Structured output: sending a user's schema to the model, and reading a typed value back.

OpenAI accepts only a subset of JSON Schema, called the strict form here. A Python type or a schema
dict is compiled into a tree of shapes, and the shapes write the strict schema. When the answer
arrives, the same shapes convert its JSON back to the layout of the original schema, which then
validates it.
"""

from cowo._schemas._output import OutputSchema, output_schema
from cowo._schemas._problems import Mismatch

__all__ = ["Mismatch", "OutputSchema", "output_schema"]
