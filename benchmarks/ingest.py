"""`lapdata ingest` beside FFmpeg and an OpenCV loop, all writing one JPEG a second."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import LAPDATA, Cost, Ratio, command_cost

LOOPS = 60
"""Of the 10 s clip."""

OPENCV_LOOP = """
import sys, cv2
for place, path in enumerate(sys.argv[1:]):
    video = cv2.VideoCapture(path)
    step, number = round(video.get(cv2.CAP_PROP_FPS)), 0
    while video.grab():
        if number % step == 0:
            name = f"{place}-{number}.jpg"
            cv2.imwrite(name, video.retrieve()[1], [cv2.IMWRITE_JPEG_QUALITY, 92])
        number += 1
"""
FFMPEG_LOOP = """
for video; do ffmpeg -nostdin -v error -i "$video" -vf fps=1 -q:v 2 "${video##*/}-%d.jpg"; done
"""


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    clip = (data / "videos" / "autolaparo.mp4").resolve()
    scratch = scratch.resolve()
    yield from compare(scratch, clip, "AutoLaparo", {"": 5, "--exact": 2.5})
    for b_frames in (3, 0):
        source = scratch / f"long-groups-{b_frames}.mp4"
        settings = f"keyint=250:scenecut=0:bframes={b_frames}"
        ffmpeg("-i", clip, "-an", "-c:v", "libx264", "-x264-params", settings, source)
        name = f"keyframe every 250, {b_frames or 'no'} B-frames"
        yield from compare(scratch, source, name, {"": 1})


def compare(scratch: Path, clip: Path, name: str, targets: dict[str, float]) -> Iterator[Ratio]:
    video = scratch / "looped.mp4"
    ffmpeg("-stream_loop", LOOPS - 1, "-i", clip, "-c", "copy", video)
    frames = 10 * LOOPS
    peers = peer_seconds(scratch, frames, video)
    for option, target in targets.items():
        cost = timed(scratch, frames, *LAPDATA, "ingest", video, *option.split())
        job = f"ingest {option}".strip() + f", {name}, {LOOPS / 6:g} min"
        job += f" (peak {cost.peak_mb:.0f} MB)"
        for peer, peer_s in peers.items():
            yield Ratio(job, peer, peer_s, cost.wall_s, target)


def peer_seconds(scratch: Path, frames: int, *videos: Path) -> dict[str, float]:
    peers = {
        "ffmpeg -vf fps=1": ("sh", "-ec", FFMPEG_LOOP, "sh"),
        "OpenCV grab loop": (sys.executable, "-c", OPENCV_LOOP),
    }
    return {name: timed(scratch, frames, *peer, *videos).wall_s for name, peer in peers.items()}


def timed(scratch: Path, frames: int, *command) -> Cost:
    """In an empty folder, which must then hold that many JPEGs."""
    folder = scratch / "run"
    folder.mkdir()
    cost = command_cost(*command, cwd=folder)
    written = len(list(folder.rglob("*.jpg")))
    if abs(written - frames) > 2:
        raise RuntimeError(f"{command[0]} wrote {written} frames, not {frames}")
    shutil.rmtree(folder)
    return cost


def ffmpeg(*arguments) -> None:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)
