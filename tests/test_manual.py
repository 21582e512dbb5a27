"""The README, docs/ and the model cards say what is so."""

import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from docs import references
from lapdata import Workspace

ROOT = references.FOLDER.parent
README = ROOT / "README.md"
MANUAL = sorted(references.FOLDER.glob("*.md"))
PAGES = [README, *MANUAL, *sorted(ROOT.glob("models/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMANDS = dict(references.commands())


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def links(page):
    targets = re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, at) for file, at in targets]


def calls(text):
    """The words of each `lapdata ...` in shell blocks and between backticks."""
    scripts = "".join(body for language, body in FENCED.findall(text) if language == "sh")
    lines = re.findall(r"(?:^| && )(lapdata [^#&\n]+)", scripts.replace("\\\n", ""), re.MULTILINE)
    return map(shlex.split, lines + re.findall(r"`(lapdata [a-z][^`]*)`", FENCED.sub("", text)))


def unknown_in(words):
    """What in a call names no command, or no option of it."""
    command = COMMANDS.get(" ".join(words[:3])) or COMMANDS.get(" ".join(words[:2]))
    if command is None:
        is_group = any(name.startswith(" ".join(words) + " ") for name in COMMANDS)
        return [] if is_group else words
    options = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
    return [word for word in words if word.startswith("--") and word not in {*options, "--help"}]


def test_the_references_are_up_to_date():
    stale = [file.name for file, text in references.pages().items() if file.read_text() != text]
    assert not stale, "run `make docs`"


def test_every_command_has_an_example_and_explains_its_options():
    for name, command in COMMANDS.items():
        assert re.search(f"Examples?:\\s+`{name}", command.help), name
        assert not [one.name for one in command.params if not one.help], name


def test_every_function_has_a_docstring():
    assert not [name for name, function in references.functions() if not inspect.getdoc(function)]


def test_the_commands_and_options_that_pages_name_exist():
    found = [(page.name, words) for page in PAGES for words in calls(page.read_text("utf-8"))]
    assert len(found) > len(COMMANDS)
    assert not [(page, *words) for page, words in found if unknown_in(words)]


def test_links_lead_somewhere():
    def headings(page):
        return map(references.anchor, re.findall(r"^#+ (.+)", prose(page), re.MULTILINE))

    assert not [
        (page.name, file.name, at)
        for page in PAGES
        for file, at in links(page)
        if not file.exists() or (at and at not in headings(file))
    ]


def test_the_readme_lists_every_page_and_every_picture_is_shown():
    assert not {*MANUAL} - {file for file, _ in links(README)}
    shown = {file for page in PAGES for file, _ in links(page) if file.suffix in (".jpg", ".png")}
    assert shown == {*(references.FOLDER / "images").iterdir()}


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    """Runs all but the two servers, which have tests of their own, with no weights to be had."""
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    offline = {"PATH": path, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no-weights")}
    folder = tmp_path

    def run(*words):
        done = subprocess.run(
            words, cwd=folder, env=os.environ | offline, capture_output=True, text=True
        )
        print("$", *words, "\n" + done.stderr + done.stdout)
        assert done.returncode == 0
        return done.stdout

    for language, body in FENCED.findall((references.FOLDER / "tutorial.md").read_text("utf-8")):
        if language == "python":
            run(sys.executable, "-c", body)
        elif "# until Ctrl+C" not in body:
            for words in map(shlex.split, body.splitlines()):
                if words[0] == "cd":
                    folder /= words[1]
                elif words[0] == "lapdata":
                    assert run(*words).splitlines()[-1].startswith("Next: ")
                else:
                    run(*words)

    demo = Workspace.open(tmp_path / "lapdata-demo").status()
    assert all(queue.waiting and "scripted" in queue.person for queue in demo.queues)
    assert [use.source for use in demo.proposals] == ["start", "round-1"]
    assert demo.tiers["intermediate"].rejected > 0

    study = Workspace.open(folder)
    (release,) = study.releases()
    assert release.frames.keys() == {"train", "val", "test"}
    assert sum(release.frames.values()) == demo.states["approved"]
    assert "intermediate+auditor" in (folder / "dataset/manifest.csv").read_text()
    assert not Workspace.open(tmp_path / "study-backup").verify().faults
