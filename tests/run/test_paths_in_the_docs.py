"""docs/architecture.md names the files that a run and a tool call pass through. These are the real stacks."""

import re
import traceback
from pathlib import Path

from support import ROOT

from wasm_sandbox import Tool
from wasm_sandbox.run.run import Run


def documented(heading):
    section = (ROOT / "docs/architecture.md").read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"^\d\. \*\*`(.+?)`", section, re.MULTILINE)


def files_on_the_stack():
    paths = [Path(frame.filename) for frame in traceback.extract_stack()]
    ours = [path.relative_to(ROOT / "wasm_sandbox") for path in paths if path.is_relative_to(ROOT / "wasm_sandbox")]
    return list(dict.fromkeys(path.as_posix() for path in ours))


def test_a_run_and_a_tool_call_pass_through_the_files_that_the_docs_name(sandbox, monkeypatch):
    run, call = documented("One run"), documented("One tool call")
    assert (len(run), len(call)) <= (6, 5)
    callers, submit = [], Run.submit
    monkeypatch.setattr(Run, "submit", lambda self: callers.extend(files_on_the_stack()) or submit(self))
    guests = sandbox.run("where()", tools=[Tool(files_on_the_stack, name="where")]).value
    # Between the two threads lie only the queue, the thread pool and the way back.
    between = {"run/mailbox.py", "run/scheduler.py", "_util/threads.py"}
    on_stacks = [name for name in callers + guests if name not in between]
    # A plan is made and returned, and the guest's helper is on the guest's own stack.
    assert on_stacks == [name for name in dict.fromkeys(run + call[1:]) if name != "run/plan.py"]
