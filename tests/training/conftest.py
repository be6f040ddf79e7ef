import pytest

from mlpalg.training.one_class import neighborhood, sampling


@pytest.fixture
def short_training(monkeypatch):
    """Reduce the sampling method's samples and steps to what simple sets need."""
    monkeypatch.setattr(sampling, "_STEP_COUNT", 300)
    monkeypatch.setattr(neighborhood, "_SAMPLE_SIZE", 6000)
