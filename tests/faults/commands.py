"""Every command, with what it needs beforehand.

A step is a function, or a command line in which {0}, {1}, ... are the frames of the video.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tests.faults import study


@dataclass(frozen=True)
class Command:
    """`method` is the workspace's, or the package's function.

    `passing` are files that have other contents on the way, and `timed` ones differ from run to
    run. `verify_says` is the cause of a fault that `verify` rightly names until the rerun.
    """

    method: str
    line: str | Callable[[], str]
    after: tuple = (study.study,)
    passing: str = "$"
    timed: str = "$"
    verify_says: str = "$"
    cores: int = 1


STUDY = (study.study,)
ANNOTATED = (*STUDY, study.annotated)
EXPORTED = (*ANNOTATED, "export --out ../dataset")
APPROVE = ("review approve {0} --by reviewer1", "review approve {0} --by auditor1")
BLACKED_OUT = (*STUDY, "qc blackout film.mp4 --add 0,0,20,20")
PACKED = (*STUDY, "review assign {0} {1} --to annotator1", "review pack annotator1 --out ../pack")
NETWORKS = (*STUDY, study.stand_in_networks)
TRAINED = (*NETWORKS, "train --model tiny --name first")
IN_TRAINING = r".*/(run\.json|checkpoint\.safetensors)"

WRITING = {
    "init": Command("init", "init", ()),
    "init-classes": Command("init", "init --preset endoscapes", ("init",)),
    "classes-add": Command("add_class", "classes add duct"),
    "classes-rename": Command("rename_class", "classes rename 'hepatic vein' vein"),
    "ingest-first": Command("open_or_init", "ingest ../theatre/two.mp4", ()),
    "ingest-videos": Command("ingest", "ingest ../theatre --exact"),
    "ingest-workers": Command("ingest", "ingest ../theatre --exact", cores=2),
    "ingest-stills": Command("ingest", "ingest ../new/images --patients ../new/patients.csv"),
    "import": Command("import_annotations", "import ../new --patients ../new/patients.csv"),
    "import-pack": Command(
        "import_annotations", "import ../pack --by annotator1", (*PACKED, study.fill_in_pack)
    ),
    "patients-move": Command("move", "patients move film.mp4 --to a"),
    "patients-unlink": Command("unlink", study.unlinking, (*STUDY, study.linked)),
    "segments": Command("segments", "segments film.mp4 --set 0:02-0:06"),
    "team-add": Command("add_person", "team add annotator2 --role annotator"),
    "team-remove": Command("remove_person", "team remove annotator1", PACKED),
    "split": Command("split", "split --fix --folds 2"),
    "select": Command("select", "select 2"),
    "assign": Command("assign", "review assign --count 2"),
    "pack": Command("pack", "review pack annotator1", (*STUDY, "review assign --count 1")),
    "approve": Command("approve", APPROVE[0], ANNOTATED),
    "reject": Command("reject", "review reject {0} --by reviewer1 --comment no", ANNOTATED),
    "reopen": Command("reopen", "review reopen {0}", (*ANNOTATED, *APPROVE)),
    "resolve": Command("resolve", "review resolve 1 --take", (*STUDY, study.set_aside)),
    "qc-check": Command("check", "qc check --no-model", ANNOTATED),
    "qc-screen": Command("screen", "qc screen", (*STUDY, "ingest ../theatre/one.mp4 --exact")),
    "qc-held": Command("held", "qc held", (*STUDY, "qc hold {0}")),
    "qc-hold": Command("hold", "qc hold {0} --through {1}", PACKED),
    "qc-release": Command("release", "qc release {0}", (*STUDY, "qc hold {0}")),
    "qc-blackout": Command("blackout", "qc blackout film.mp4 --add 50,50,70,70", BLACKED_OUT),
    "export": Command("export", "export --format masks --format coco"),
    "export-copying": Command("export", "export", EXPORTED),
    "export-over": Command("export", "export --out ../dataset", (*EXPORTED, *APPROVE)),
    "rebuild": Command("rebuild_release", "releases rebuild ../dataset --out ../again", EXPORTED),
    "report": Command("report", "report", ANNOTATED),
    "withdraw": Command(
        "withdraw",
        "withdraw film --yes",
        (*BLACKED_OUT, study.annotated, *APPROVE, "export"),
        passing="study/exports/.*",  # They name a pseudonym that is no longer on record.
        verify_says="is not finished",
    ),
    "backup": Command("backup", "backup ../copy"),
    "backup-again": Command(
        "backup", "backup ../copy", (*STUDY, "backup ../copy", "withdraw a --yes", BLACKED_OUT[-1])
    ),
    "repair": Command(
        "verify",
        "verify --repair",
        (*BLACKED_OUT, "split --fix", study.paint_masks, study.damage),
        passing="study/frames/0{16}/.*",
        verify_says="is missing|.*shapes",
    ),
    "find-videos": Command("verify", "verify --videos ../archive", (*STUDY, study.move_video)),
    "convert": Command("convert", "convert ../labelled ../masks --classes ../labels.txt", ()),
    "score": Command("score", "score ../new/masks ../new/masks --csv ../scores.csv", ()),
    "train": Command("train", "train --model tiny", NETWORKS, IN_TRAINING),
    "train-quick": Command("train", "train --model quick --name first", NETWORKS, IN_TRAINING),
    "qc-check-model": Command("check", "qc check", (*NETWORKS, study.annotated)),
    "simulate": Command(
        "simulate",
        "simulate --strategy random --labels 1 --labels 2 --seeds 1",
        (*NETWORKS, "train --model quick"),
    ),
    "propagate": Command("propagate", "propagate", (*NETWORKS, study.annotated)),
    "predict": Command("preannotate", "predict", TRAINED),
    "predict-folder": Command("predict", "predict ../new/images --out ../masks", TRAINED),
    "predict-video": Command("predict_video", "predict ../theatre/two.mp4 --out ../seen", TRAINED),
    "evaluate": Command("evaluate", "evaluate --csv ../scores.csv", TRAINED),
    "evaluate-folder": Command("evaluate", "evaluate --out ../scores", TRAINED),
    "compare": Command(
        "compare",
        "compare first tiny --epochs 1 --out ../table",
        TRAINED,
        IN_TRAINING,
        timed="table/.*",
    ),
    "onnx": Command("export_onnx", "runs onnx first --out ../first.onnx", TRAINED),
}

READING = {
    "status": "status",
    "frames": "frames",
    "log": "log {0}",
    "patients": "patients list",
    "team": "team list",
    "aside": "review aside",
    "releases": "releases",
    "compare_releases": "releases compare ../dataset ../dataset",
    "describe_runs": "runs list",
    "agreement": "qc agreement",
    "verify": "verify",
}
"""These must write nothing, by method. They run after `EXPORTED`."""

ELSEWHERE = {
    "runs": "only reads, for `describe_runs`",
    "summarise_findings": "only reads, for `report`",
    "count_frames": "only reads, for `frames`",
    "predict_live": "records as `predict_video` does, until it is stopped",
    "demo": "starts afresh in an unfinished folder",
    "fetch": "needs a registry, and has tests of its own for a download that is cut short",
    "leaks": "writes one sheet, as `select` does",
    "browse": "FiftyOne's database is filled again from the workspace at each start",
    **dict.fromkeys(
        ("serve", "sync", "use_server", "logins", "reset_password"),
        "needs Label Studio: tests/integrations/label_studio",
    ),
}
