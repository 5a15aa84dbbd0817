"""The ways in which a call into the guest ends early."""


class Trapped(Exception):
    """The engine stopped the guest. `kind` is wasmtime's name for the cause, such as `out_of_fuel`."""

    def __init__(self, kind: str) -> None:
        self.kind = kind


class GuestFault(Exception):
    """The guest passed an import something that no sound guest would."""


class GuestOutOfMemory(Exception):
    """The guest has no room for an answer from the host."""


class GuestExit(Exception):
    def __init__(self, code: int) -> None:
        self.code = code
