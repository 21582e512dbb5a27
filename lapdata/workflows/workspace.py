"""The public face of lapdata: each command is one method, written in a module of its own."""

from pathlib import Path
from typing import Self

from lapdata.domain.errors import UsageError
from lapdata.domain.presets import DEFAULT_PRESET, preset_classes
from lapdata.formats.class_list import read_class_list
from lapdata.store.settings import SETTINGS_FILE
from lapdata.store.store import Store, find_root
from lapdata.workflows.agreement import agreement
from lapdata.workflows.answers import aside, resolve
from lapdata.workflows.assigning import assign
from lapdata.workflows.blackouts import blackout
from lapdata.workflows.browse import browse
from lapdata.workflows.classes import add_class, rename_class, replace_classes
from lapdata.workflows.compare import compare
from lapdata.workflows.evaluate import evaluate
from lapdata.workflows.export import export
from lapdata.workflows.held import held, screen
from lapdata.workflows.holds import hold, release
from lapdata.workflows.importing import import_annotations
from lapdata.workflows.ingest import ingest
from lapdata.workflows.listing import frames, log
from lapdata.workflows.logins import logins, reset_password
from lapdata.workflows.packs import pack
from lapdata.workflows.patients import move, patients
from lapdata.workflows.preannotate import preannotate
from lapdata.workflows.predict import predict
from lapdata.workflows.propagate import propagate
from lapdata.workflows.qc_check import check, summarise_findings
from lapdata.workflows.releases import compare_releases, list_releases, rebuild_release
from lapdata.workflows.run_tools import describe_runs, export_onnx
from lapdata.workflows.runs import list_runs
from lapdata.workflows.segments import segments
from lapdata.workflows.select import select_frames
from lapdata.workflows.serve import serve
from lapdata.workflows.simulate import simulate
from lapdata.workflows.split import split
from lapdata.workflows.status import status
from lapdata.workflows.sync import sync, use_server
from lapdata.workflows.team import add_person, remove_person, team
from lapdata.workflows.train import train
from lapdata.workflows.verdicts import approve, reject, reopen


class Workspace(Store):
    """Get one from `Workspace.init` or `Workspace.open`."""

    @classmethod
    def init(
        cls,
        folder: Path | str = ".",
        *,
        preset: str | None = None,
        classes: Path | str | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Make a workspace with a preset's classes (default: liver) or those of a file.

        In a workspace where no class is in use yet, this replaces the classes.
        """
        if preset is not None and classes is not None:
            raise UsageError("give either --preset or --classes, not both")
        if classes is not None:
            chosen = read_class_list(Path(classes), encoding)
        else:
            chosen = preset_classes(preset or DEFAULT_PRESET)
        if (preset or classes) and (Path(folder) / SETTINGS_FILE).exists():
            replace_classes(workspace := cls.open(folder), chosen)
            return workspace
        return cls._create(Path(folder), chosen)

    @classmethod
    def open_or_init(cls, folder: Path | str | None = None) -> Self:
        """As `open`, but make a workspace with the default classes if there is none."""
        root = Path(folder) if folder is not None else find_root(Path.cwd()) or Path.cwd()
        return cls.open(root) if (root / SETTINGS_FILE).exists() else cls.init(root)

    add_class = add_class
    rename_class = rename_class

    ingest = ingest
    import_annotations = import_annotations
    move = move
    patients = patients
    segments = segments
    hold = hold
    release = release

    status = status
    frames = frames
    log = log

    add_person = add_person
    remove_person = remove_person
    team = team

    select = select_frames
    simulate = simulate

    assign = assign
    pack = pack
    approve = approve
    reject = reject
    reopen = reopen
    aside = aside
    resolve = resolve

    serve = serve
    sync = sync
    use_server = use_server
    logins = logins
    reset_password = reset_password

    train = train
    predict = predict
    propagate = propagate
    preannotate = preannotate
    runs = list_runs
    describe_runs = describe_runs
    export_onnx = export_onnx
    evaluate = evaluate
    browse = browse
    export = export
    agreement = agreement
    blackout = blackout
    held = held
    screen = screen
    check = check
    summarise_findings = summarise_findings
    releases = list_releases
    compare_releases = compare_releases
    rebuild_release = rebuild_release
    compare = compare
    split = split
