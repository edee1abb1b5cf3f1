import pytest

from opverify.client import session


@pytest.fixture(autouse=True)
def in_process_and_in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.delenv("OPVERIFY_URL", raising=False)
    monkeypatch.setattr(session, "outcomes", None)  # these checks' blind spots are of no interest
    monkeypatch.chdir(tmp_path)
