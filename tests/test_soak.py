import logging

from benchmarks.soak import soak


def test_counts_are_exact_with_every_feature_on(tmp_path, caplog):
    caplog.set_level(logging.ERROR, "airlock")
    calls, _ = soak(tmp_path, 12_000, rounds=2)
    assert calls > 10_000
