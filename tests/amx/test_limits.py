"""The kernels with which the benchmark measures AMX's peak."""

from gpt2asm._bench import limits
from gpt2asm._engine import choose_backend

from . import model


def test_the_peak_counts_the_outer_products_that_it_runs(monkeypatch):
    monkeypatch.setattr(limits, "_TURNS", 10)
    machine = limits.Limits(choose_backend(), 1, 1024, amx=True)
    with model.running():
        model.take_counts()
        assert list(machine.peaks()) == ["fp32", "AMX", "AMX beside NEON"]
        assert 2 * model.take_counts()["lanes"] == 2 * 10 * limits._AMX_TURN
    machine.close()
