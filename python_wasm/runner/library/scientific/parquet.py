"""Every sound reader of Parquet is compiled code that the guest lacks. pandas would advise installing one."""

from __future__ import annotations

from typing import Any, NoReturn

ADVICE = (
    "Parquet, Feather and ORC need compiled code that the sandbox lacks. Write CSV instead, with to_csv('a.csv.gz'). "
    "To read such a file, ask for it as CSV: on the host, pd.read_parquet('a.parquet').to_csv('a.csv') makes one"
)


def refuse(module: Any) -> None:
    """The module is pandas's for one of the three formats. It finds its library with one of these functions."""

    def find_library(*args: object, **kwargs: object) -> NoReturn:
        raise ImportError(ADVICE)

    module.get_engine = module.import_optional_dependency = find_library
