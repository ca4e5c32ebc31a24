"""The kernels with which the benchmark measures AMX's peak."""

from gpt2asm._bench import gauge
from gpt2asm._engine import choose_backend

from . import model


def test_the_peak_counts_the_outer_products_that_it_runs(monkeypatch):
    monkeypatch.setattr(gauge, "_TURNS", 10)
    monkeypatch.setattr(gauge, "has_sme2", lambda: False)
    machine = gauge.Gauge(choose_backend().name, 1, 1024, amx=True)
    with model.running():
        model.take_counts()
        assert list(machine.peaks()) == ["fp32", "AMX", "AMX beside NEON"]
        assert 2 * model.take_counts()["lanes"] == 2 * 10 * gauge._UNIT_TURN
    machine.close()
