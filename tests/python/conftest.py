import pytest


@pytest.fixture
def in_process(monkeypatch):
    """Compares ONNX models without starting a process for it, which takes half a second."""
    from nibfold._fix.onnx import compare, trial

    def run(*arguments):
        return {key: value for found in trial.trial(*arguments) for key, value in found.items()}

    monkeypatch.setattr(compare, "_trial", run)
