"""`run_code`, apart from any framework: one tool that runs code, in which all other tools are functions.

An adapter turns its framework's tool call into a `Call`, gives that to a `CodeTool`, and turns the `Answer`, or the
`Waiting` for a decision, into its framework's form. None of this is public.
"""

from .answer import Answer, File
from .call import Call, Files, Waiting
from .description import MCP_BUDGET, NAME, SEARCH_DESCRIPTION, SEARCH_NAME, SEARCH_SCHEMA, USUAL_BUDGET
from .tool import CodeTool
from .wrapping import guarded, invalid_arguments

__all__ = [
    "MCP_BUDGET",
    "NAME",
    "SEARCH_DESCRIPTION",
    "SEARCH_NAME",
    "SEARCH_SCHEMA",
    "USUAL_BUDGET",
    "Answer",
    "Call",
    "CodeTool",
    "File",
    "Files",
    "Waiting",
    "guarded",
    "invalid_arguments",
]
