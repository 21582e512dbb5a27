import numpy as np
import pytest
from PIL import Image

from lapdata.domain.errors import UsageError
from lapdata.formats.masks import read_mask
from tests.models.drawn import add_tiny_recipe, one_thread  # noqa: F401
from tests.workspaces import approved_workspace, drawn_still


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    trained = approved_workspace(tmp_path_factory.mktemp("trained"))
    add_tiny_recipe(trained, "epochs = 20\nrate = 0.02").train("tiny")
    return trained


def save(file, size=(96, 64), mode="RGB"):
    picture, mask = drawn_still(file.name, size)
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).convert(mode).save(file)
    return mask


def test_each_picture_gets_its_own_mask_at_its_own_size(workspace, tmp_path):
    sizes = {"a.JPG": (96, 64), "deep/b.2.png": (301, 200), "c.bmp": (150, 100)}
    truths = {name: save(tmp_path / "in" / name, size) for name, size in sizes.items()}
    result = workspace.predict(tmp_path / "in", tmp_path / "out")
    assert [mask.name for mask in result.masks] == ["a.png", "c.png", "b.2.png"]
    for mask, name in zip(result.masks, ["a.JPG", "c.bmp", "deep/b.2.png"], strict=True):
        guess, truth = read_mask(mask) == 1, truths[name] == 1
        assert (guess & truth).sum() / (guess | truth).sum() > 0.7


def test_bad_files_and_clashes_are_named_and_the_rest_is_written(workspace, tmp_path, cli):
    for name in "good.png", "twin.jpg", "sub/Twin.png":
        save(tmp_path / "in" / name)
    (tmp_path / "in" / "broken.jpg").write_text("no picture")
    (tmp_path / "in" / "notes.txt").write_text("passed over")
    finished = cli("predict", "in", "--out", "out", "--json", "-w", workspace.root, status=1)
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["good.png"]
    assert len(finished.json["problems"]) == 3
    assert all(name in finished.err for name in ("broken.jpg", "twin.jpg", "Twin.png"))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("given", [".", "a.png"])
def test_an_input_is_never_overwritten(workspace, tmp_path, mode, given):
    save(tmp_path / "a.png", mode=mode)
    before = (tmp_path / "a.png").read_bytes()
    result = workspace.predict(tmp_path / given, tmp_path)
    assert "would replace" in result.problems[0].cause
    assert (tmp_path / "a.png").read_bytes() == before


def test_masks_inside_the_input_folder_are_no_inputs_next_time(workspace, tmp_path, cli):
    save(tmp_path / "a.jpg")
    for _ in range(2):
        assert "wrote 1 mask" in cli("predict", ".", "--out", "masks", "-w", workspace.root).out
    assert np.unique(read_mask(tmp_path / "masks" / "a.png")).max() <= 2


def test_wrong_calls(workspace, tmp_path):
    with pytest.raises(UsageError, match="holds no pictures"):
        workspace.predict(tmp_path, tmp_path / "out")
    save(tmp_path / "a.png")
    with pytest.raises(UsageError, match="is a file"):
        workspace.predict(tmp_path, tmp_path / "a.png")
    with pytest.raises(UsageError, match='did you mean "tiny-1"'):
        workspace.predict(tmp_path, tmp_path / "out", run="tiny")
