"""Uses a preloaded pandas before its image is taken.

Its first use imports more modules, fills caches and rewrites bytecode. Each run would pay for that, and for the pages
that it dirties. The work here changes no option, draws no random number and gives no warning.
"""

from __future__ import annotations

import io
import sys
from contextlib import suppress
from typing import Any

from ...values.encode import to_json
from ...values.tables import as_table

# CPython specializes an instruction after a few runs of it, and tries again some time after a miss.
_ROUNDS = 12
_CSV = "k,n,x,day\na,1,1.5,2024-01-02\nb,2,,2024-02-03\na,3,2.5,2024-02-04\n"


def warm_up() -> None:
    pandas = sys.modules.get("pandas")
    # A user's own module may have that name.
    if pandas is None or str(pandas.__file__).startswith("/packages/"):
        return
    # Another preloaded module may have set an option under which this fails. Only speed is lost then.
    with suppress(Exception):
        for _ in range(_ROUNDS):
            for value in _everyday_results(pandas):
                to_json(value, lenient=True)
                as_table(value)


def _everyday_results(pandas: Any) -> list[Any]:
    read = pandas.read_csv(io.StringIO(_CSV), parse_dates=["day"])
    made = pandas.DataFrame({"k": ["a", "b", "a"], "n": [1, 2, 3], "x": [0.5, 1.5, 2.5]})
    str(read), str(made.n), read.to_csv(), made.to_dict("records")
    return [
        pandas.DataFrame([{"k": "a", "n": 1}, {"k": "b", "n": 2}]),
        read[read.n > 1].sort_values("x").head(),
        read.assign(month=read.day.dt.month, y=read.x.fillna(0) * read.n).dropna(),
        read.merge(made, on="k").loc[:, ["k", "day"]],
        read.k.str.upper().value_counts(),
        made.describe().round(2),
        made.groupby("k").n.sum(),
        made.groupby("k")["x"].mean().reset_index(),
        made.groupby("k").agg({"n": "max", "x": "count"}),
        pandas.concat([made, made]).pivot_table(index="k", values="x"),
    ]
