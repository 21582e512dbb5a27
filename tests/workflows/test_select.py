import shutil
import subprocess
import sys
from collections import Counter

import cv2
import numpy as np
import pytest

from lapdata import Workspace
from lapdata.domain.errors import InputError, UsageError
from tests.models.drawn import add_tiny_recipe
from tests.stand_in_encoder import stand_in_encoder  # noqa: F401
from tests.workspaces import TEAM, approved_workspace, write_dataset

SIDES = {"a": "train", "b": "train", "c": "val", "d": "test"}


def add_frames(workspace, folder, sides=SIDES, frames=10, change=lambda images: None):
    """Unlabelled pictures of random blots, no two alike, a second apart."""
    data = write_dataset(folder / "new", sides, frames)
    for number, file in enumerate(sorted((data / "images").iterdir())):
        blots = np.random.default_rng(number).integers(0, 256, (8, 12, 3), np.uint8)
        cv2.imwrite(str(file), cv2.resize(blots, (96, 64), interpolation=cv2.INTER_NEAREST))
    change(data / "images")
    assert not workspace.ingest(data / "images", patients=data / "patients.csv").problems
    return workspace


def fresh(folder, *more, **options):
    return add_frames(Workspace.init(folder / "workspace"), folder, *more, **options)


def with_setting(workspace, line):
    with (workspace.root / "lapdata.toml").open("a") as settings:
        settings.write(f"\n{line}\n")
    return Workspace.open(workspace.root)


def sources(result):
    return sorted(frame.source.removesuffix(".png") for frame in result.frames)


def test_no_network_sees_held_out_frames_or_any_frame_twice(tmp_path, stand_in_encoder):  # noqa: F811
    workspace = fresh(tmp_path)
    first = workspace.select(8)
    assert Counter((f.split, f.chosen_by == "model") for f in first.frames) == {
        ("train", True): 4,
        ("val", False): 2,
        ("test", False): 2,
    }
    assert sources(first)[4:] == ["c_2", "c_7", "d_2", "d_7"]
    second = workspace.select(8)
    assert len(stand_in_encoder) == 20
    assert len(set(sources(first) + sources(second))) == 16 == 40 - second.left
    assert cv2.imread(str(second.sheet)).shape[1] > 900


def test_single_selections_are_fair_to_held_out_patients(tmp_path):
    workspace = fresh(tmp_path)
    sides = [workspace.select(1, strategy="random").frames[0].split for _ in range(8)]
    assert Counter(sides) == {"train": 4, "val": 2, "test": 2}


def test_what_is_passed_over_and_what_is_not(tmp_path):
    def spoil(images):
        for name in ("a_0", "c_0"):
            cv2.imwrite(str(images / f"{name}.png"), np.zeros((64, 96, 3), np.uint8))
        cv2.imwrite(str(images / "c_1.png"), cv2.imread(str(images / "c_1.png")) // 5)

    workspace = fresh(tmp_path, SIDES | {"e": "excluded"}, frames=3, change=spoil)
    named = {frame.source: frame for frame in workspace.frames()}
    assert "dark" in named["c_1.png"].flags
    workspace.hold([named["a_1.png"].id])
    workspace.add_person("annotator1", "annotator")
    workspace.assign([named["b_0.png"].id])
    result = workspace.select(100, strategy="every-nth")
    assert sources(result) == ["a_2", "b_1", "b_2", "c_1", "c_2", "d_0", "d_1", "d_2"]
    assert (result.left, workspace.select(5, strategy="random").frames) == (0, [])


def test_assign_takes_only_selected_or_named_frames(tmp_path):
    workspace = fresh(tmp_path, frames=13)
    for name, tier in TEAM.items():
        workspace.add_person(name, tier)
    assert workspace.status().next_step == "lapdata select 50"
    chosen = {frame.id for frame in workspace.select(6, strategy="random").frames}
    assert (workspace.status().selected, workspace.status().next_step) == (
        6,
        "lapdata review assign",
    )
    assert set(workspace.assign().handouts[0].frames) == chosen
    assert not workspace.assign().handouts
    other = workspace.frames(state="unlabelled")[0].id
    assert workspace.assign([other]).handouts[0].frames == [other]


def test_one_patient_with_repeated_pictures_and_no_weights(tmp_path):
    def repeat(images):
        for number in range(3, 6):
            cv2.imwrite(
                str(images / f"a_{number}.png"), cv2.imread(str(images / "a_0.png")) | number
            )

    workspace = with_setting(fresh(tmp_path, {"a": ""}, 6, repeat), 'offline = "nowhere"')
    with pytest.raises(InputError, match=r"dinov2-small.*descriptor"):
        workspace.select(2)
    assert workspace.status().selected is None
    workspace = with_setting(workspace, 'descriptor = "colours"')
    result = workspace.select(6)
    assert (len(result.frames), result.left) == (3, 3)
    assert {"a_1", "a_2"} < set(sources(result))
    assert not any(frame.split or frame.chosen_by == "model" for frame in result.frames)
    assert not workspace.select(1).frames


@pytest.mark.parametrize("recipe", ["tiny", "quick"])
def test_any_run_guides_it_and_scores_each_frame_once(tmp_path, recipe, stand_in_encoder):  # noqa: F811
    workspace = add_frames(add_tiny_recipe(approved_workspace(tmp_path)), tmp_path)
    workspace.train(recipe, name="guide")
    result = workspace.select(8)
    assert result.run == "guide"
    assert any("unsure of" in frame.reason for frame in result.frames)
    files, encoded = set(workspace.root.glob("cache/*/*/*")), len(stand_in_encoder)
    ranked = workspace.select(4, strategy="uncertainty", run="guide")
    assert all("entropy" in f.reason for f in ranked.frames if f.split == "train")
    assert (set(workspace.root.glob("cache/*/*/*")), len(stand_in_encoder)) == (files, encoded)
    shutil.rmtree(workspace.root / "cache")
    assert len(workspace.select(4).frames) == 4


def test_selecting_before_a_split_is_possible_says_what_that_costs(tmp_path, caplog):
    workspace = fresh(tmp_path, dict.fromkeys("ab", ""), 3)
    workspace.select(1, strategy="random")
    assert "too few patients for a split" in caplog.text
    workspace.split(ratios="50/0/50")
    caplog.clear()
    workspace.select(1, strategy="random")
    assert not caplog.text


def test_a_big_pool_is_thinned_before_it_is_encoded(tmp_path, stand_in_encoder):  # noqa: F811
    workspace = fresh(tmp_path, {"a": "train", "b": "train"}, 20)
    workspace.select(2, pool=10)
    assert len(stand_in_encoder) == 10
    workspace.select(2, pool=10)
    assert len(stand_in_encoder) == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "1 or more"),
        ({"strategy": "best"}, "every-nth"),
        ({"strategy": "uncertainty"}, "no finished run"),
        ({"run": "missing"}, "no finished run"),
        ({"strategy": "random", "run": "any"}, "uses no run"),
    ],
)
def test_a_wrong_call_says_why(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        Workspace.init(tmp_path).select(**{"count": 5} | options)


def test_the_command_prints_frames_as_the_listing_does(tmp_path, cli):
    place = "-w", fresh(tmp_path, frames=3).root
    chosen = cli("select", 4, "--strategy", "random", "--json", *place).json
    assert chosen == [frame for frame in cli("frames", "--json", *place).json if frame["reason"]]
    assert f"selected: {chosen[0]['reason']}" in cli("log", chosen[0]["id"], *place).out
    rest = cli("select", 20, "--strategy", "every-nth", *place)
    assert "Only 8 of 20" in rest.err and "Next: lapdata review assign" in rest.out


def test_the_weight_free_strategies_load_no_torch(tmp_path):
    script = (
        "import sys, lapdata; workspace = lapdata.Workspace.open(sys.argv[1]);"
        "[workspace.select(2, strategy=name) for name in ('random', 'every-nth', 'balanced')];"
        "sys.exit('torch' in sys.modules)"
    )
    workspace = with_setting(fresh(tmp_path, frames=3), 'descriptor = "colours"')
    subprocess.run([sys.executable, "-c", script, workspace.root], check=True)
