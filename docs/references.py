"""Writes cli.md and api.md from the help texts and docstrings: `make docs`.

Typer's own `utils docs` repeats the shared options under each command, and its output changes
with Typer's version, so it could not be held to the committed page.
"""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

import lapdata
from lapdata.cli.main import app
from lapdata.domain import errors
from lapdata.store.store import Store

FOLDER = Path(__file__).parent

_NOTICE = "<!-- Written by `make docs`. Change the help text or docstring, not this page. -->"
_WIDTH = 100
_SHARED_OPTIONS = ("--workspace", "--json")

_CLI_START = """\
# Commands

`lapdata COMMAND --help` prints the same. Where a command shows them:

- `--workspace DIR` (`-w`) names the workspace, which is otherwise found upward from the
  current folder.
- `--json` prints only JSON on stdout.

| exit status | meaning |
|---|---|
| 0 | done |
| 1 | it failed. In a batch, the good items go in, and each bad one is named with its cause |
| 2 | a wrong call: an option, a name or a missing workspace |
"""

_API_START = """\
# Python API

Each [command](cli.md) is one typed function. Those that need a workspace are methods of
`lapdata.Workspace`.

```python
from lapdata import Workspace

workspace = Workspace.init("study", preset="endoscapes")
result = workspace.import_annotations("labelled", patients="patients.csv", approved=True)
print(*result.problems, sep="\\n")
workspace.train(minutes=10, name="first")
workspace.export("dataset", format=["masks", "coco"])
```

- **A batch does not raise for one bad item.** Read the result's `problems`.
- `progress` is called with an activity's name, the amount done and the total.
- Where a function takes several names or ids, one string will do.
- Relative paths start from the current folder, not from the workspace, and `~` is not expanded.
- `workspace.serve(threading.Event(), print)` runs the review server until that event is set.
"""


def commands(group: Any = None, path: str = "lapdata") -> Iterator[tuple[str, Any]]:
    """Each command that does something, under the words that call it."""
    for name, command in (group or get_command(app)).commands.items():
        if not hasattr(command, "commands") or command.invoke_without_command:
            yield f"{path} {name}", command
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")


def functions() -> Iterator[tuple[str, Callable[..., Any]]]:
    """What `lapdata` exports, with the workspace's methods bound as a caller sees them."""
    workspace = object.__new__(lapdata.Workspace)
    methods = [name for name in vars(lapdata.Workspace) if not name.startswith("_")]
    for name in (Store.open.__name__, *methods, Store.classes.__name__):
        method = getattr(workspace, name)
        owner = "workspace" if method.__self__ is workspace else "Workspace"
        yield f"{owner}.{name}", method
    for name in sorted(set(lapdata.__all__) - {"Workspace", "LapdataError"}):
        yield f"lapdata.{name}", getattr(lapdata, name)


def pages() -> dict[Path, str]:
    cli = [_CLI_START, _index(name for name, _ in commands())]
    cli += [_command(name, command) for name, command in commands()]
    api = [_API_START, _errors(), _index(name for name, _ in functions())]
    api += [_function(name, function) for name, function in functions()]
    return {
        FOLDER / name: "\n\n".join(part.strip() for part in (*parts, _NOTICE)) + "\n"
        for name, parts in (("cli.md", cli), ("api.md", api))
    }


def anchor(heading: str) -> str:
    """The name by which GitHub links to a heading."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def _index(names: Iterator[str]) -> str:
    return " ·\n".join(f"[{re.split('[ .]', n, maxsplit=1)[1]}](#{anchor(n)})" for n in names)


def _command(name: str, command: Any) -> str:
    usage, rows = [name], []
    for one in command.params:
        if one.param_type_name == "argument":
            shown = (one.metavar or one.name.upper()).strip("[].") + "..." * (one.nargs == -1)
            usage.append(shown if one.required else f"[{shown}]")
        elif one.opts[0] in _SHARED_OPTIONS:
            usage.append(f"[{one.opts[0]}]")
            continue
        else:
            shown = " / ".join((*one.opts, *one.secondary_opts))
            shown += f" {one.metavar}" if one.metavar else ""
        meaning = [one.help, one.required and one.param_type_name == "option" and "Required."]
        if one.default not in (None, "") and not isinstance(one.default, bool):
            meaning.append(f"Default: {one.default}.")
        rows.append([f"`{shown}`", " ".join(filter(None, meaning))])
    table = "".join(f"| {' | '.join(c.replace('|', '&#124;') for c in row)} |\n" for row in rows)
    table = table and f"| argument | meaning |\n|---|---|\n{table}"
    return f"## {name}\n\n`{' '.join(usage)}`\n\n{inspect.cleandoc(command.help)}\n\n{table}"


def _errors() -> str:
    rows = [
        f"| `{kind.__name__}` | {kind.__doc__} |\n"
        for kind in vars(errors).values()
        if isinstance(kind, type) and issubclass(kind, errors.LapdataError)
    ]
    return f"| in `{errors.__name__}` | meaning |\n|---|---|\n{''.join(rows)}"


def _function(name: str, function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    arguments = []
    for one in signature.parameters.values():
        if one.kind is one.KEYWORD_ONLY and "*" not in arguments:
            arguments.append("*")
        default = "" if one.default is one.empty else f" = {_value(one.default)}"
        arguments.append(f"{one.name}: {_type(one.annotation)}{default}")
    result = signature.return_annotation
    ending = "" if inspect.isclass(function) else f" -> {_type(result)}"
    call = f"{name}({', '.join(arguments)}){ending}"
    if len(call) > _WIDTH:
        call = f"{name}(\n" + "".join(f"    {one},\n" for one in arguments) + f"){ending}"
    parts = [f"## {name}", f"```\n{call}\n```", inspect.getdoc(function) or ""]
    parts += map(_result, filter(dataclasses.is_dataclass, getattr(result, "__args__", [result])))
    return "\n\n".join(parts)


def _result(kind: Any) -> str:
    fields = ", ".join(f"`{field.name}`" for field in dataclasses.fields(kind))
    # Without a docstring, a dataclass gets its own signature as one.
    about = "" if kind.__doc__.startswith(f"{kind.__name__}(") else f" {inspect.getdoc(kind)}"
    return f"`{kind.__name__}` has {fields}.{about}"


def _type(annotation: object) -> str:
    return re.sub(r"'|\b[a-z_][\w.]*\.(?=\w)", "", inspect.formatannotation(annotation))


def _value(default: object) -> str:
    if callable(default):
        return "..."
    return f'"{default}"' if isinstance(default, str | Path) else repr(default)


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, "utf-8")
