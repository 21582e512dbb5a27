import re
from xml.etree import ElementTree

from lapdata.domain.classes import ClassSet
from lapdata.domain.review import Tier
from lapdata.domain.shapes import Annotation
from lapdata.integrations.label_studio.screen import Screen, build_task, label_config, original

VARIABLE = re.compile(r"\$[\w\[\].{}]+", re.ASCII)  # Label Studio's own pattern
OWN_KEYS = {*"behkmopruvw[]", "shift+1", "shift+2"}


def data_of(classes=("background", "liver"), tier=Tier.INTERMEDIATE, shown=None, tags=()):
    screen = Screen("k", "a", tier, "frame", "/a.png", 96, 64, shown, [], [])
    return build_task(screen, ClassSet.from_names(classes), tags)["data"]


def test_guidelines_stay_text():
    text = 'Cut <b>here</b> & "there",\n\tnot at \'the\' $image \\1 "GUIDELINES"'
    config = ElementTree.fromstring(label_config(text + "\x0b\x00"))
    shown = config.find(".//View[@className='guidelines']/Header").get("value")
    assert not VARIABLE.search(shown)
    assert original(shown).strip() == text


def test_every_variable_of_the_config_is_in_a_task():
    assert {name[1:] for name in VARIABLE.findall(label_config(""))} == data_of().keys() - {"key"}


def test_names_are_not_expanded():
    data = data_of(["background", "$image"], tags=["a $key"])
    shown = [data["classes"][0]["value"], data["tags"][0]["value"]]
    assert not any(map(VARIABLE.search, shown))
    assert list(map(original, shown)) == ["$image", "a $key"]


def test_hotkeys_do_not_clash_however_many_classes():
    for tier in Tier:
        data = data_of([f"class {number}" for number in range(40)], tier)
        lists = (data[name] for name in ("classes", "verdicts", "findings"))
        keys = [item["hotkey"] for items in lists for item in items]
        usable = [key for key in keys if key != "f19"]
        assert len(usable) == len(set(usable)) > 29
        assert all(keys) and not OWN_KEYS & set(keys)


def test_a_reviewer_is_told_that_there_are_no_shapes():
    assert "Nothing to label" in data_of(shown=Annotation())["history"]
    assert "Unusable frame" in data_of(shown=Annotation(unusable=True))["history"]
    assert data_of(tier=Tier.ANNOTATOR)["history"] == ""
