"""An export's `manifest.csv`: one row for each frame."""

MANIFEST_COLUMNS = {
    "frame": "The frame's id.",
    "patient": "The patient's pseudonym.",
    "split": "The patient's side, or none.",
    "image": "The picture's path from the export's folder.",
    "mask": "The path of its PNG of class ids, where the export has masks.",
    "time_s": "Seconds from the video's first frame.",
    "revision": "The approved revision of its annotation.",
    "review": "The tiers that approved it, or imported.",
    "tags": "Its tags, with | between.",
    "unknown_classes": "The ids of classes that nobody looked for in it, with | between.",
    "centre": "A neutral label for the patient's centre.",
    "fold": "The patient's cross-validation fold, in train and val.",
}
