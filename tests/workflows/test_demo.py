import pytest

import lapdata
from lapdata.domain.errors import UsageError


@pytest.mark.slow
def test_the_demo_leaves_work_in_every_tier(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = lapdata.demo(tmp_path / "demo", minutes=0.1)
    assert all(queue.waiting and "scripted" in queue.person for queue in result.status.queues)
    assert [use.source for use in result.status.proposals] == ["start", "round-1"]
    assert result.status.tiers["intermediate"].rejected > 0
    assert result.release.frames.keys() == {"train", "val", "test"}
    assert result.release.review.keys() == {"intermediate+auditor"}


def test_the_demo_never_takes_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(UsageError, match="not empty"):
        lapdata.demo(tmp_path)
