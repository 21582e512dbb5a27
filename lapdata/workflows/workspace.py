"""The public face of lapdata: each command is one method, written in a module of its own."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import lapdata.workflows
from lapdata.domain.errors import UsageError
from lapdata.domain.presets import DEFAULT_PRESET, preset_classes
from lapdata.formats.class_list import read_class_list
from lapdata.store.settings import SETTINGS_FILE
from lapdata.store.store import Store, find_root

if TYPE_CHECKING:
    import lapdata.workflows.intake.classes
    import lapdata.workflows.intake.importing
    import lapdata.workflows.intake.ingest
    import lapdata.workflows.intake.patients
    import lapdata.workflows.intake.segments
    import lapdata.workflows.learning.preannotate
    import lapdata.workflows.learning.predict
    import lapdata.workflows.learning.predict_live
    import lapdata.workflows.learning.predict_video
    import lapdata.workflows.learning.propagate
    import lapdata.workflows.learning.run_tools
    import lapdata.workflows.learning.runs
    import lapdata.workflows.learning.select
    import lapdata.workflows.learning.simulate
    import lapdata.workflows.learning.train
    import lapdata.workflows.listing
    import lapdata.workflows.privacy.blackouts
    import lapdata.workflows.privacy.held
    import lapdata.workflows.privacy.holds
    import lapdata.workflows.privacy.withdraw
    import lapdata.workflows.publishing.export
    import lapdata.workflows.publishing.releases
    import lapdata.workflows.publishing.report
    import lapdata.workflows.quality.agreement
    import lapdata.workflows.quality.qc_check
    import lapdata.workflows.review.answers
    import lapdata.workflows.review.assigning
    import lapdata.workflows.review.packs
    import lapdata.workflows.review.team
    import lapdata.workflows.review.verdicts
    import lapdata.workflows.safekeeping.backup
    import lapdata.workflows.safekeeping.verify
    import lapdata.workflows.scoring.browse
    import lapdata.workflows.scoring.compare
    import lapdata.workflows.scoring.evaluate
    import lapdata.workflows.serving.logins
    import lapdata.workflows.serving.serve
    import lapdata.workflows.serving.sync
    import lapdata.workflows.splits.split
    import lapdata.workflows.splits.unlinking
    import lapdata.workflows.status


def _late[Function: Callable[..., Any]](find: Callable[[], Function]) -> Function:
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
            lapdata.workflows.intake.classes.replace_classes(workspace := cls.open(folder), chosen)
            return workspace
        return cls._create(Path(folder), chosen)

    @classmethod
    def open_or_init(
        cls, folder: Path | str | None = None, *, sources: Sequence[Path | str] = ()
    ) -> Self:
        """As `open`, but make a workspace with the default classes if there is none.

        With no `folder`, it makes none around a workspace that holds one of the `sources`.
        """
        root = Path(folder) if folder is not None else find_root(Path.cwd()) or Path.cwd()
        if (root / SETTINGS_FILE).exists():
            return cls.open(root)
        for source in sources if folder is None else ():
            if (below := find_root(Path(source).resolve())) and below.is_relative_to(root):
                raise UsageError(
                    f'there is no workspace here, but "{below.relative_to(root)}" is one; go '
                    "there, or name it or a new folder as --workspace"
                )
        made = cls.init(root)
        logging.getLogger("lapdata").warning(
            "Made a workspace in %s, with the classes: %s. For others, run `lapdata init` there "
            "with --preset or --classes.",
            made.root,
            ", ".join(made.classes().names),
        )
        return made

    add_class = _late(lambda: lapdata.workflows.intake.classes.add_class)
    rename_class = _late(lambda: lapdata.workflows.intake.classes.rename_class)

    ingest = _late(lambda: lapdata.workflows.intake.ingest.ingest)
    import_annotations = _late(lambda: lapdata.workflows.intake.importing.import_annotations)
    move = _late(lambda: lapdata.workflows.intake.patients.move)
    patients = _late(lambda: lapdata.workflows.intake.patients.patients)
    segments = _late(lambda: lapdata.workflows.intake.segments.segments)
    hold = _late(lambda: lapdata.workflows.privacy.holds.hold)
    release = _late(lambda: lapdata.workflows.privacy.holds.release)

    status = _late(lambda: lapdata.workflows.status.status)
    frames = _late(lambda: lapdata.workflows.listing.frames)
    count_frames = _late(lambda: lapdata.workflows.listing.count_frames)
    log = _late(lambda: lapdata.workflows.listing.log)

    add_person = _late(lambda: lapdata.workflows.review.team.add_person)
    remove_person = _late(lambda: lapdata.workflows.review.team.remove_person)
    team = _late(lambda: lapdata.workflows.review.team.team)

    select = _late(lambda: lapdata.workflows.learning.select.select_frames)
    simulate = _late(lambda: lapdata.workflows.learning.simulate.simulate)

    assign = _late(lambda: lapdata.workflows.review.assigning.assign)
    pack = _late(lambda: lapdata.workflows.review.packs.pack)
    approve = _late(lambda: lapdata.workflows.review.verdicts.approve)
    reject = _late(lambda: lapdata.workflows.review.verdicts.reject)
    reopen = _late(lambda: lapdata.workflows.review.verdicts.reopen)
    aside = _late(lambda: lapdata.workflows.review.answers.aside)
    resolve = _late(lambda: lapdata.workflows.review.answers.resolve)

    serve = _late(lambda: lapdata.workflows.serving.serve.serve)
    sync = _late(lambda: lapdata.workflows.serving.sync.sync)
    use_server = _late(lambda: lapdata.workflows.serving.sync.use_server)
    logins = _late(lambda: lapdata.workflows.serving.logins.logins)
    reset_password = _late(lambda: lapdata.workflows.serving.logins.reset_password)

    train = _late(lambda: lapdata.workflows.learning.train.train)
    predict = _late(lambda: lapdata.workflows.learning.predict.predict)
    propagate = _late(lambda: lapdata.workflows.learning.propagate.propagate)
    preannotate = _late(lambda: lapdata.workflows.learning.preannotate.preannotate)
    runs = _late(lambda: lapdata.workflows.learning.runs.list_runs)
    describe_runs = _late(lambda: lapdata.workflows.learning.run_tools.describe_runs)
    export_onnx = _late(lambda: lapdata.workflows.learning.run_tools.export_onnx)
    evaluate = _late(lambda: lapdata.workflows.scoring.evaluate.evaluate)
    browse = _late(lambda: lapdata.workflows.scoring.browse.browse)
    export = _late(lambda: lapdata.workflows.publishing.export.export)
    agreement = _late(lambda: lapdata.workflows.quality.agreement.agreement)
    blackout = _late(lambda: lapdata.workflows.privacy.blackouts.blackout)
    held = _late(lambda: lapdata.workflows.privacy.held.held)
    screen = _late(lambda: lapdata.workflows.privacy.held.screen)
    check = _late(lambda: lapdata.workflows.quality.qc_check.check)
    summarise_findings = _late(lambda: lapdata.workflows.quality.qc_check.summarise_findings)
    releases = _late(lambda: lapdata.workflows.publishing.releases.list_releases)
    compare_releases = _late(lambda: lapdata.workflows.publishing.releases.compare_releases)
    rebuild_release = _late(lambda: lapdata.workflows.publishing.releases.rebuild_release)
    compare = _late(lambda: lapdata.workflows.scoring.compare.compare)
    split = _late(lambda: lapdata.workflows.splits.split.split)
    predict_video = _late(lambda: lapdata.workflows.learning.predict_video.predict_video)
    predict_live = _late(lambda: lapdata.workflows.learning.predict_live.predict_live)
    withdraw = _late(lambda: lapdata.workflows.privacy.withdraw.withdraw)
    report = _late(lambda: lapdata.workflows.publishing.report.report)
    unlink = _late(lambda: lapdata.workflows.splits.unlinking.unlink)
    verify = _late(lambda: lapdata.workflows.safekeeping.verify.verify)
    backup = _late(lambda: lapdata.workflows.safekeeping.backup.backup)
