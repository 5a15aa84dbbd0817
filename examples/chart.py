"""Mounts a CSV, groups it with pandas, calls a tool and returns a chart.

First run: wasm-sandbox prepare --guest science
"""

import tempfile
from pathlib import Path

from wasm_sandbox import Mount, Sandbox

SALES = "city,currency,amount\nOslo,NOK,9400\nRome,EUR,610\nOslo,NOK,5200\nTokyo,JPY,171000\nRome,EUR,240\n"
CODE = """
import pandas as pd
sales = pd.read_csv("/data/sales.csv")
rates = {currency: euro_rate(currency) for currency in sales.currency.unique()}
totals = (sales.amount * sales.currency.map(rates)).groupby(sales.city).sum().round().sort_values()
totals.plot.barh(title="Sales by city", xlabel="Euros", ylabel="")
totals
"""


def euro_rate(currency: str) -> float:
    """What one unit is worth in euros."""
    return {"EUR": 1, "NOK": 0.085, "JPY": 0.006}[currency]


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "sales.csv").write_text(SALES)
    with Sandbox(guest="science", preload=["pandas", "matplotlib.pyplot"], tools=[euro_rate]) as sandbox:
        result = sandbox.run(CODE, mounts=[Mount(folder, "/data")])

print(result.error or result.value)
# > {'Rome': 850.0, 'Tokyo': 1026.0, 'Oslo': 1241.0}
Path("chart.png").write_bytes(result.files["figure_1.png"])
