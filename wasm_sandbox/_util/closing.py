from __future__ import annotations

from typing import Self

from .threads import off_loop


class Closing:
    """Makes a class with `close` a sync and an async context manager."""

    def close(self) -> None:
        raise NotImplementedError

    async def aclose(self) -> None:
        await off_loop(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
