"""`ingest`, `convert` and `score` beside their usual peers, on inputs unlike their own benchmarks'.

An API row is a whole script that makes the one call.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks import convert, ingest, score
from benchmarks.timing import LAPDATA, Ratio, wall_seconds

GOAL = 2
PIECE_S = 2
"""So much is encoded, as one group of pictures, and then repeated."""

# The file, its seconds, its size, and the encoder with its options.
VIDEOS = {
    "HEVC": ("a.mp4", 60, "1920x1080", "libx265 -preset ultrafast -x265-params log-level=0"),
    "VP9": ("a.webm", 120, "1280x720", "libvpx-vp9 -deadline realtime -cpu-used 8 -b:v 3M"),
    "MPEG-4 Part 2": ("a.avi", 300, "720x576", "mpeg4 -q:v 4 -bf 2"),
    "MJPEG": ("a.mov", 40, "1920x1080", "mjpeg -q:v 6"),
    "H.264": ("a.mkv", 20, "3840x2160", "libx264 -preset superfast"),
}
CLIPS, CLIP_S = 200, 3
FILES, MASKS = 100, 10
MANY_NAMES = ["_background_", *(f"class {number}" for number in range(1, 151))]
# How many polygons a file has, and what they are like.
DRAWINGS = {
    "4 polygons of 5,000 vertices": (4, {"vertices": (5000, 5001)}),
    "60 polygons of 150 classes": (60, {"radius": (30, 120)}),
}


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    scratch = scratch.resolve()
    yield from _ingest_codecs(scratch, data)
    yield from _ingest_clips(scratch, data)
    yield from _convert(scratch, data)
    yield from _score(scratch)


def _both_ways(arguments: tuple, call: str, *values: Path) -> dict[str, tuple]:
    """One job as a command, and as a script whose `call` has the `values`."""
    script = f"import lapdata; lapdata.{call.format(*(repr(str(v)) for v in values))}"
    return {"CLI": (*LAPDATA, *arguments), "API": (sys.executable, "-c", script)}


def _ingest(scratch: Path, job: str, frames: int, folder: Path) -> Iterator[Ratio]:
    peers = ingest.peer_seconds(scratch, frames, *sorted(folder.iterdir()))
    peer = min(peers, key=peers.get)
    ways = _both_ways(("ingest", folder), "Workspace.init().ingest({})", folder)
    for way, command in ways.items():
        seconds = ingest.timed(scratch, frames, *command).wall_s
        yield Ratio(f"ingest {job}, {way}", f"{peer}, the faster", peers[peer], seconds, GOAL)


def _ingest_codecs(scratch: Path, data: Path) -> Iterator[Ratio]:
    clip = ("-t", PIECE_S, "-i", data / "videos" / "autolaparo.mp4", "-an")
    for codec, (name, seconds, size, encoder) in VIDEOS.items():
        piece, folder = scratch / name, scratch / codec
        folder.mkdir()
        ingest.ffmpeg(*clip, "-s", size, "-g", 25 * PIECE_S, "-c:v", *encoder.split(), piece)
        loops = seconds // PIECE_S - 1
        ingest.ffmpeg("-stream_loop", loops, "-i", piece, "-c", "copy", folder / name)
        yield from _ingest(scratch, f"{seconds} s of {codec} at {size}", seconds, folder)


def _ingest_clips(scratch: Path, data: Path) -> Iterator[Ratio]:
    """Each clip pans over a picture of its own."""
    folder, frames = scratch / "clips", 25 * CLIP_S
    folder.mkdir()
    # The brightness rises, since clips of black pictures would be copies of each other.
    wide = "scale=800:360,setsar=1,format=yuv420p,hue=b=t/1000,fps=25"
    pan = f"{wide},crop=640:360:2*mod(n\\,{frames}):0"
    ingest.ffmpeg(
        *("-framerate", f"1/{CLIP_S}", "-pattern_type", "glob"),
        *("-i", data / "endoscapes" / "images" / "*.jpg", "-vf", pan, "-t", CLIPS * CLIP_S),
        *("-c:v", "libx264", "-preset", "ultrafast", "-g", frames, "-reset_timestamps", 1),
        *("-f", "segment", "-segment_time", CLIP_S, folder / "case%03d.mp4"),
    )
    job = f"{CLIPS} clips of {CLIP_S} s at 640x360"
    yield from _ingest(scratch, job, CLIPS * CLIP_S, folder)


def _convert(scratch: Path, data: Path) -> Iterator[Ratio]:
    classes, random = scratch / "classes.txt", np.random.default_rng(0)
    classes.write_text("\n".join(MANY_NAMES))
    for job, (count, kind) in DRAWINGS.items():
        source, theirs = scratch / job / "annotated", scratch / job / "labelme"
        outs = {way: scratch / job / way for way in ("CLI", "API")}
        files = (
            [convert.blob(random, names=MANY_NAMES, **kind) for _ in range(count)]
            for _ in range(FILES)
        )
        convert.write_files(source, convert.surgical_jpeg(data), files, embedded=False)
        peer_s = convert.labelme_seconds(source, theirs, classes)
        arguments = ("convert", source, outs["CLI"], "--classes", classes)
        ways = _both_ways(arguments, "convert({}, {}, {})", source, outs["API"], classes)
        for way, command in ways.items():
            seconds = wall_seconds(*command)
            convert.check_equal(outs[way], theirs)
            name = f"convert {FILES} 1080p files, each {job}, {way}"
            yield Ratio(name, convert.PEER, peer_s, seconds, GOAL)


def _score(scratch: Path) -> Iterator[Ratio]:
    """The truth is the masks of many classes that `_convert` has made."""
    predicted, truth, table = scratch / "predicted", scratch / "truth", scratch / "lapdata.csv"
    predicted.mkdir()
    truth.mkdir()
    for file in sorted((scratch / [*DRAWINGS][-1] / "CLI").iterdir())[:MASKS]:
        mask = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)
        cv2.imwrite(str(truth / file.name), mask)
        cv2.imwrite(str(predicted / file.name), score.warped(mask, mask))
    peers = score.peer_seconds(scratch, predicted, truth)
    peer = min(peers, key=peers.get)
    arguments = ("score", predicted, truth, "--csv", table)
    ways = _both_ways(arguments, "score({}, {}, csv={})", predicted, truth, table)
    for way, command in ways.items():
        seconds = wall_seconds(*command)
        score.check_agreement(table, scratch / "MONAI.json")
        table.unlink()
        job = f"score {MASKS} 1080p masks of 150 classes, {way}"
        yield Ratio(job, f"{peer}, the faster", peers[peer], seconds, GOAL)
