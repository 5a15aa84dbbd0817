"""`run_code`, apart from any framework: one tool that runs code, in which all other tools are functions.

An adapter turns its framework's tool call into a `Call`, gives that to a `CodeTool`, and turns the `Answer`, or the
`Waiting` for a decision, into its framework's form. None of this is public.
"""

from .answer import Answer, File, failure, files_of, sizes
from .arguments import read_program
from .attachments import (
    ATTACHMENT_SCHEMA,
    Attachment,
    attachment,
    beside,
    found_in,
    from_base64,
    from_data_url,
    with_attachments,
)
from .call import Call, Files, Waiting, fingerprint
from .description import MCP_BUDGET, NAME, SEARCH_DESCRIPTION, SEARCH_NAME, SEARCH_SCHEMA, USUAL_BUDGET
from .notes import give_files
from .options import Options, conversation_id
from .steps import Either, Steps, carry_out, carry_out_async
from .tool import CodeTool
from .visit import NO_LONGER_WAITS
from .wrapping import guarded, holding, invalid_arguments

__all__ = [
    "ATTACHMENT_SCHEMA",
    "MCP_BUDGET",
    "NAME",
    "NO_LONGER_WAITS",
    "SEARCH_DESCRIPTION",
    "SEARCH_NAME",
    "SEARCH_SCHEMA",
    "USUAL_BUDGET",
    "Answer",
    "Attachment",
    "Call",
    "CodeTool",
    "Either",
    "File",
    "Files",
    "Options",
    "Steps",
    "Waiting",
    "attachment",
    "beside",
    "carry_out",
    "carry_out_async",
    "conversation_id",
    "failure",
    "files_of",
    "fingerprint",
    "found_in",
    "from_base64",
    "from_data_url",
    "give_files",
    "guarded",
    "holding",
    "invalid_arguments",
    "read_program",
    "sizes",
    "with_attachments",
]
