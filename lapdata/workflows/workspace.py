"""The public face of lapdata: each command is one method, written in a module of its own."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import lapdata.workflows
from lapdata.domain.errors import UsageError
from lapdata.domain.presets import DEFAULT_PRESET, preset_classes
from lapdata.formats.class_list import read_class_list
from lapdata.store.settings import SETTINGS_FILE
from lapdata.store.store import Store, find_root

if TYPE_CHECKING:
    import lapdata.workflows.agreement
    import lapdata.workflows.answers
    import lapdata.workflows.assigning
    import lapdata.workflows.backup
    import lapdata.workflows.blackouts
    import lapdata.workflows.browse
    import lapdata.workflows.classes
    import lapdata.workflows.compare
    import lapdata.workflows.evaluate
    import lapdata.workflows.export
    import lapdata.workflows.held
    import lapdata.workflows.holds
    import lapdata.workflows.importing
    import lapdata.workflows.ingest
    import lapdata.workflows.listing
    import lapdata.workflows.logins
    import lapdata.workflows.packs
    import lapdata.workflows.patients
    import lapdata.workflows.preannotate
    import lapdata.workflows.predict
    import lapdata.workflows.predict_live
    import lapdata.workflows.predict_video
    import lapdata.workflows.propagate
    import lapdata.workflows.qc_check
    import lapdata.workflows.releases
    import lapdata.workflows.report
    import lapdata.workflows.run_tools
    import lapdata.workflows.runs
    import lapdata.workflows.segments
    import lapdata.workflows.select
    import lapdata.workflows.serve
    import lapdata.workflows.simulate
    import lapdata.workflows.split
    import lapdata.workflows.status
    import lapdata.workflows.sync
    import lapdata.workflows.team
    import lapdata.workflows.train
    import lapdata.workflows.unlinking
    import lapdata.workflows.verdicts
    import lapdata.workflows.verify
    import lapdata.workflows.withdraw

Function = TypeVar("Function", bound=Callable[..., Any])


def _late(find: Callable[[], Function]) -> Function:
    """A method whose module loads on first use, so that a command waits for no other's imports."""

    class Method:
        def __get__(self, instance: object, owner: type) -> Any:
            return find().__get__(instance, owner)

    return cast(Function, Method())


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
            lapdata.workflows.classes.replace_classes(workspace := cls.open(folder), chosen)
            return workspace
        return cls._create(Path(folder), chosen)

    @classmethod
    def open_or_init(cls, folder: Path | str | None = None) -> Self:
        """As `open`, but make a workspace with the default classes if there is none."""
        root = Path(folder) if folder is not None else find_root(Path.cwd()) or Path.cwd()
        if (root / SETTINGS_FILE).exists():
            return cls.open(root)
        made = cls.init(root)
        logging.getLogger("lapdata").warning(
            "Made a workspace in %s, with the classes: %s. For others, run `lapdata init` there "
            "with --preset or --classes.",
            made.root,
            ", ".join(made.classes().names),
        )
        return made

    add_class = _late(lambda: lapdata.workflows.classes.add_class)
    rename_class = _late(lambda: lapdata.workflows.classes.rename_class)

    ingest = _late(lambda: lapdata.workflows.ingest.ingest)
    import_annotations = _late(lambda: lapdata.workflows.importing.import_annotations)
    move = _late(lambda: lapdata.workflows.patients.move)
    patients = _late(lambda: lapdata.workflows.patients.patients)
    segments = _late(lambda: lapdata.workflows.segments.segments)
    hold = _late(lambda: lapdata.workflows.holds.hold)
    release = _late(lambda: lapdata.workflows.holds.release)

    status = _late(lambda: lapdata.workflows.status.status)
    frames = _late(lambda: lapdata.workflows.listing.frames)
    count_frames = _late(lambda: lapdata.workflows.listing.count_frames)
    log = _late(lambda: lapdata.workflows.listing.log)

    add_person = _late(lambda: lapdata.workflows.team.add_person)
    remove_person = _late(lambda: lapdata.workflows.team.remove_person)
    team = _late(lambda: lapdata.workflows.team.team)

    select = _late(lambda: lapdata.workflows.select.select_frames)
    simulate = _late(lambda: lapdata.workflows.simulate.simulate)

    assign = _late(lambda: lapdata.workflows.assigning.assign)
    pack = _late(lambda: lapdata.workflows.packs.pack)
    approve = _late(lambda: lapdata.workflows.verdicts.approve)
    reject = _late(lambda: lapdata.workflows.verdicts.reject)
    reopen = _late(lambda: lapdata.workflows.verdicts.reopen)
    aside = _late(lambda: lapdata.workflows.answers.aside)
    resolve = _late(lambda: lapdata.workflows.answers.resolve)

    serve = _late(lambda: lapdata.workflows.serve.serve)
    sync = _late(lambda: lapdata.workflows.sync.sync)
    use_server = _late(lambda: lapdata.workflows.sync.use_server)
    logins = _late(lambda: lapdata.workflows.logins.logins)
    reset_password = _late(lambda: lapdata.workflows.logins.reset_password)

    train = _late(lambda: lapdata.workflows.train.train)
    predict = _late(lambda: lapdata.workflows.predict.predict)
    propagate = _late(lambda: lapdata.workflows.propagate.propagate)
    preannotate = _late(lambda: lapdata.workflows.preannotate.preannotate)
    runs = _late(lambda: lapdata.workflows.runs.list_runs)
    describe_runs = _late(lambda: lapdata.workflows.run_tools.describe_runs)
    export_onnx = _late(lambda: lapdata.workflows.run_tools.export_onnx)
    evaluate = _late(lambda: lapdata.workflows.evaluate.evaluate)
    browse = _late(lambda: lapdata.workflows.browse.browse)
    export = _late(lambda: lapdata.workflows.export.export)
    agreement = _late(lambda: lapdata.workflows.agreement.agreement)
    blackout = _late(lambda: lapdata.workflows.blackouts.blackout)
    held = _late(lambda: lapdata.workflows.held.held)
    screen = _late(lambda: lapdata.workflows.held.screen)
    check = _late(lambda: lapdata.workflows.qc_check.check)
    summarise_findings = _late(lambda: lapdata.workflows.qc_check.summarise_findings)
    releases = _late(lambda: lapdata.workflows.releases.list_releases)
    compare_releases = _late(lambda: lapdata.workflows.releases.compare_releases)
    rebuild_release = _late(lambda: lapdata.workflows.releases.rebuild_release)
    compare = _late(lambda: lapdata.workflows.compare.compare)
    split = _late(lambda: lapdata.workflows.split.split)
    predict_video = _late(lambda: lapdata.workflows.predict_video.predict_video)
    predict_live = _late(lambda: lapdata.workflows.predict_live.predict_live)
    withdraw = _late(lambda: lapdata.workflows.withdraw.withdraw)
    report = _late(lambda: lapdata.workflows.report.report)
    unlink = _late(lambda: lapdata.workflows.unlinking.unlink)
    verify = _late(lambda: lapdata.workflows.verify.verify)
    backup = _late(lambda: lapdata.workflows.backup.backup)
