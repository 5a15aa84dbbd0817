"""The instances of the sessions that ran last. Any other session is only its snapshot, and restores that to run."""

from __future__ import annotations

from .instance import Instance

MAX_WARM = 16
# Each step is one atomic operation and takes no lock, since the garbage collector drops sessions at any moment.
_instances: dict[object, Instance] = {}


def take(key: object) -> Instance | None:
    return _instances.pop(key, None)


def keep(key: object, instance: Instance) -> None:
    _instances[key] = instance
    for oldest in list(_instances)[:-MAX_WARM]:
        drop(oldest)


def drop(key: object) -> None:
    if (instance := take(key)) is not None:
        instance.close()
