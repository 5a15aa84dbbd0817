from soak import soak


def test_a_short_soak():
    descriptors = [level[1] for level in soak(1000)]
    assert max(descriptors[5:]) <= max(descriptors[:5]) + 2
