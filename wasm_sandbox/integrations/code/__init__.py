"""`run_code`, apart from any framework: one tool that runs code, in which all other tools are functions.

An adapter turns its framework's tool call into a `Call`, gives that to a `CodeTool`, and turns the `Answer`, or the
`Waiting` for a decision, into its framework's form. None of this is public.
"""

from .answer import Answer, File, failure
from .attachments import AnswerWithBytes, Attachment, attachment, beside, from_base64, from_data_url, with_attachments
from .call import Call, Files, Waiting, fingerprint
from .description import MCP_BUDGET, NAME, SEARCH_DESCRIPTION, SEARCH_NAME, SEARCH_SCHEMA, USUAL_BUDGET
from .options import Options
from .steps import Either, Steps, carry_out, carry_out_async
from .tool import CodeTool
from .visit import NO_LONGER_WAITS
from .wrapping import guarded, holding, invalid_arguments

__all__ = ['Answer', 'File', 'failure', 'AnswerWithBytes', 'Attachment', 'attachment', 'beside', 'from_base64', 'from_data_url', 'with_attachments', 'Call', 'Files', 'Waiting', 'fingerprint', 'MCP_BUDGET', 'NAME', 'SEARCH_DESCRIPTION', 'SEARCH_NAME', 'SEARCH_SCHEMA', 'USUAL_BUDGET', 'Options', 'Either', 'Steps', 'carry_out', 'carry_out_async', 'CodeTool', 'NO_LONGER_WAITS', 'guarded', 'holding', 'invalid_arguments']
