"""The GPU's benchmarks run, at sizes that the emulator can take. Their times mean nothing here."""

from benchmarks import gpu, harness


def test_every_row_is_measured(monkeypatch):
    monkeypatch.setattr(harness, "medians", lambda works: {name: harness.timed(work) for name, work in works.items()})
    monkeypatch.setattr(gpu, "STEPS", 2)
    monkeypatch.setattr(gpu, "UPDATES", 2)
    sizes = gpu.Sizes([(8, 4)], [(5, 3)], [(3, 4)], [(8, 16)], [(4, 1)], (4, 1))
    rows = list(gpu.measured(sizes, with_jax=True))
    assert len(rows) == 6 and all(row.ratio > 0 for row in rows)
