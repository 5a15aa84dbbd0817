"""What a stored session costs, with a CSV of 14 MB held as rows.

Pass the URL of an empty PostgreSQL database, or nothing for SQLite.
"""

import gc
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from wasm_sandbox import Sandbox, SessionStore

LOAD = "import csv; rows = list(csv.reader(open('sales.csv'))); n = 0"
TURN = "n += 1"


def sales_csv():
    chance, lines, size = random.Random(0), ["id,day,city,product,units,price,note"], 0
    while size < 14_000_000:
        day = f"2025-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}"
        city, product = chance.choice(["Oslo", "Rome", "Tokyo", "Lima", "Accra"]), f"item-{chance.randrange(5000)}"
        figures = f"{chance.randint(1, 99)},{chance.uniform(1, 500):.2f}"
        lines.append(f"{len(lines)},{day},{city},{product},{figures},order {chance.getrandbits(48):012x}")
        size += len(lines[-1]) + 1
    return "\n".join(lines).encode()


def milliseconds(work):
    started = time.perf_counter()
    outcome = work()
    assert getattr(outcome, "is_success", True), outcome.error
    return 1000 * (time.perf_counter() - started)


def turns(session, count):
    return [milliseconds(lambda: session.run(TURN)) for _ in range(count)]


def bytes_on_disk(store, address):
    """With SQLite's log written into its file."""
    if "://" not in address:
        store._database.rest()
        return Path(address).stat().st_size
    with store._database.transaction("read") as transaction:
        return transaction.rows("SELECT pg_database_size(current_database())")[0][0]


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) // 256


def one_large_session(store, address):
    data = sales_csv()
    with Sandbox() as sandbox, sandbox.session() as plain:
        usage = plain.run(LOAD, files={"sales.csv": data}).usage
        unstored = statistics.median(turns(plain, 50))
    print(f"a file of {len(data) / 1e6:.1f} MB, and {usage.peak_memory_bytes / 1e6:.0f} MB of memory")
    print(f"a turn with no store               {unstored:7.1f} ms")

    with Sandbox(store=store) as sandbox, Sandbox(store=store) as replica:
        chat = sandbox.session(id="chat", user="alice")
        print(f"writing the file                   {milliseconds(lambda: chat.files.write('sales.csv', data)):7.0f} ms")
        print(f"the run that loads the rows        {milliseconds(lambda: chat.run(LOAD)):7.0f} ms", end="")
        print(f", {store.usage('alice') / 1e6:.0f} MB for the user in all")

        young = chat.fork(id="young")
        before, taken = bytes_on_disk(store, address), turns(chat, 50)
        growth, stored = (bytes_on_disk(store, address) - before) / 50, statistics.median(taken)
        print(f"a stored turn                      {stored:7.1f} ms, {stored / unstored:.1f} x, {growth / 1e3:.0f} KB")
        turns(chat, 950)
        turns(young, 5)
        # In turn, so that the machine's moods touch both alike.
        pairs = [(*turns(young, 1), *turns(chat, 1)) for _ in range(40)]
        early, late = map(statistics.median, zip(*pairs, strict=True))
        print(f"from turn 10, and from turn 1,000  {early:7.1f} ms, {late:.1f} ms")

        before = bytes_on_disk(store, address)
        forks = [milliseconds(lambda number=number: chat.fork(id=f"fork {number}")) for number in range(50)]
        growth = (bytes_on_disk(store, address) - before) / 50
        print(f"a fork, with 100 turns             {statistics.median(forks):7.1f} ms, {growth / 1e3:.1f} KB")

        elsewhere = replica.session(id="chat", user="alice")
        print(f"a turn on a replica that is new    {turns(elsewhere, 1)[0]:7.0f} ms")
        behind = [turns(session, 1)[0] for _ in range(10) for session in (chat, elsewhere)]
        print(f"a turn on one that missed the last {statistics.median(behind):7.0f} ms")


def many_small_sessions(store):
    with Sandbox(store=store) as sandbox:
        started = time.perf_counter()
        for number in range(1, 10_001):
            assert sandbox.session(id=f"chat {number}", user=f"user {number % 1000}").run(f"n = {number}").is_success
            if number in (100, 1000, 5000, 10_000):
                each = 1000 * (time.perf_counter() - started) / number
                print(f"{number:6,} sessions: the process has {resident_mib()} MiB. {each:.0f} ms each")
        print(f"a small turn {statistics.median(turns(sandbox.session(id='chat 1', user='user 1'), 50)):.1f} ms")


with tempfile.TemporaryDirectory() as folder:
    address = sys.argv[1] if len(sys.argv) > 1 else f"{folder}/chats.db"
    with SessionStore(address) as store:
        one_large_session(store, address)
        many_small_sessions(store)
