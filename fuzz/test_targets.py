"""A short seeded pass over each target, which needs no atheris."""

import random
from contextlib import suppress

import pytest
import targets
from choices import NoCase
from layers import LAYERS
from planted import with_fault


def inputs(target, count):
    """The seeds, and then the seeds with a few bytes replaced."""
    source, seeds, words = random.Random(0), list(target.seeds()), targets.words(target)
    yield from seeds[:count]
    for _ in range(count - len(seeds)):
        data = bytearray(source.choice(seeds))
        for _ in range(source.randint(1, 4)):
            at = source.randint(0, len(data))
            data[at : at + 1] = source.choice(words) if words and source.random() < 0.3 else source.randbytes(1)
        yield bytes(data)


@pytest.mark.parametrize("name", targets.NAMES)
def test_a_short_pass_finds_nothing(name):
    target, cases = targets.load(name), 0
    for data in inputs(target, getattr(target, "QUICK_CASES", 500)):
        with suppress(NoCase):
            target.check(data)
            cases += 1
    assert cases, "no input reached the oracle"


@pytest.mark.parametrize("name", targets.NAMES)
def test_a_target_states_its_oracle_its_layer_and_its_faults(name):
    target = targets.load(name)
    assert "Oracle" in target.__doc__
    assert [pattern for pattern in target.COVERS if not any(targets.ROOT.glob(pattern))] == []
    assert len(target.FAULTS) >= 2
    for fault in target.FAULTS:
        assert with_fault(*fault) != (targets.ROOT / fault[0]).read_text()


def test_each_layer_names_files_that_exist():
    assert [pattern for patterns in LAYERS.values() for pattern in patterns if not targets.files_in([pattern])] == []
