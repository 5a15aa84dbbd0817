"""A conversation about an uploaded file, which outlasts a restart. The second half runs in a new process."""

import subprocess
import sys
import tempfile
from pathlib import Path

from wasm_sandbox import Sandbox, SessionStore

SALES = "city,amount\nOslo,940\nRome,610\nOslo,520\nTokyo,1710\nRome,240\n"
# What a model might write at each turn.
LOAD = "import csv; rows = list(csv.DictReader(open('sales.csv'))); len(rows)"
TOTALS = """
from collections import Counter
totals = Counter()
for row in rows:
    totals[row['city']] += int(row['amount'])
totals.most_common(1)
"""
MISTAKE = "rows = [row for row in rows if row['city'] == 'Rome']; len(rows)"
CORRECTED = "rows = [row for row in rows if row['city'] != 'Rome']; len(rows)"
REPORT = "_ = open('report.txt', 'w').write(f'{len(rows)} sales, led by {totals.most_common(1)[0][0]}')"


def open_sandbox(address: str) -> Sandbox:
    """The address may be a postgresql:// URL too. In production, the key comes from your secrets."""
    return Sandbox(store=SessionStore(address, key="a long random secret"))


def before_the_restart(address: str) -> None:
    with open_sandbox(address) as sandbox:
        chat = sandbox.session(id="chat-42", user="alice")
        chat.files.write("sales.csv", SALES)
        print(chat.run(LOAD).value, chat.run(TOTALS).value, flush=True)
        # > 5 [['Tokyo', 1710]]


def after_the_restart(address: str) -> None:
    with open_sandbox(address) as sandbox:
        chat = sandbox.session(id="chat-42", user="alice")
        print(chat.run(MISTAKE).value)
        # > 2

        # "Edit my last message", with the first wording kept as a branch.
        branch = chat.fork(id="chat-43")
        chat.rewind(chat.history()[-2].turn)
        print(chat.run(CORRECTED).value, branch.run("len(rows)").value)
        # > 3 2

        chat.run(REPORT)
        print(chat.files.list(), chat.files.read("report.txt").decode())
        # > ['report.txt', 'sales.csv'] 3 sales, led by Tokyo


if __name__ == "__main__":
    if len(sys.argv) > 1:
        after_the_restart(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            before_the_restart(address := str(Path(folder, "chats.db")))
            subprocess.run([sys.executable, __file__, address], check=True)
