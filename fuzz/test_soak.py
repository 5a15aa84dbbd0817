from soak import Level, Soak, what_grows


def test_a_short_soak(tmp_path):
    soak = Soak(tmp_path)
    levels = list(soak.rounds(1000))
    assert soak.runs.keys() == {"fresh", "in_memory", "paused_and_saved", "stored"}
    # So few runs do not yet fill the pools, and those take memory and threads.
    assert "descriptors" not in what_grows(levels)


def test_a_leak_of_one_descriptor_a_round_is_seen():
    assert what_grows([Level(150, 13 + leaked, 20, 3) for leaked in range(10)]) == ["descriptors"]
