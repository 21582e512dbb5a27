"""The workspace's FiftyOne dataset, inside `host`. `app.App` says what each call does."""

import hashlib
import json
from collections import Counter
from typing import Any

import fiftyone as fo
from fiftyone.core.odm.dataset import ActiveFields
from pydantic import TypeAdapter

from lapdata.integrations.fiftyone.layout import DATASET, KEY, Field, Layout, Sample

_DIGEST = "lapdata_digest"
_OPACITY = 0.55
_HEAT_RANGE = [-300, 100]  # Keeps to the light end of the grey scale, which shows on tissue.

_TYPES: dict[str, dict[str, Any]] = {
    "text": {"ftype": fo.StringField},
    "words": {"ftype": fo.ListField, "subfield": fo.StringField},
    "integer": {"ftype": fo.IntField},
    "number": {"ftype": fo.FloatField},
    "mask": {"ftype": fo.EmbeddedDocumentField, "embedded_doc_type": fo.Segmentation},
    "heatmap": {"ftype": fo.EmbeddedDocumentField, "embedded_doc_type": fo.Heatmap},
}


class Dataset:
    def __init__(self) -> None:
        self._dataset = fo.load_dataset(DATASET, create_if_necessary=True)
        self._dataset.persistent = True
        self._dataset.add_sample_field(KEY, fo.StringField)
        self._fields: list[Field] = []
        # Not read from the database, in which the App can change any path.
        self._files_of: dict[str, list[str]] = {}
        self._files: Counter[str] = Counter()

    def shows(self, path: str) -> bool:
        """Whether this is a picture or map of a sample as it was last `put`."""
        return self._files[path] > 0

    def arrange(self, described: dict[str, Any]) -> None:
        layout = TypeAdapter(Layout).validate_python(described)
        dataset, self._fields = self._dataset, layout.fields
        dataset.reload()
        before = dataset.info.get("layout", {"fields": [], "views": []})
        names = {field.name for field in layout.fields}
        present = dataset.get_field_schema().keys()
        if before == described and names <= present:
            return
        dataset.media_type = "image"
        for view in [*before["views"], *described["views"]]:
            if dataset.has_saved_view(view["name"]):
                dataset.delete_saved_view(view["name"])
        had = {field["name"] for field in before["fields"]}
        if dropped := had & (present - names):
            dataset.delete_sample_fields(sorted(dropped))
        if _DIGEST in present and (had & names) - present:  # Deleted in the App, so write it again.
            dataset.clear_sample_field(_DIGEST)
        for field in [*layout.fields, Field(_DIGEST, "text", "", "What lapdata last wrote here.")]:
            if field.name not in present:
                options = _TYPES[field.kind]
                dataset.add_sample_field(field.name, description=field.description, **options)
        # The indexes keep `tagged`, which runs every second, from reading every sample.
        for path in [KEY, *self._tag_paths()]:
            dataset.create_index(path)
        for saved in layout.views:
            order = [(saved.order, -1 if saved.descending else 1), (KEY, 1)]
            chosen = dataset.match(saved.match).sort_by(order, create_index=False)
            dataset.save_view(saved.name, chosen, description=saved.description)
        self._dress()
        dataset.info["layout"] = described
        dataset.save()

    def keys(self) -> list[str]:
        return [key for key in self._dataset.values(KEY) if key]

    def put(self, samples: list[Sample]) -> int:
        paths = ["filepath", *(f.name for f in self._fields if f.kind in ("mask", "heatmap"))]
        for sample in samples:
            self._show(sample[KEY], [sample[name] for name in paths if name in sample])
        digests = {sample[KEY]: _digest(sample) for sample in samples}
        stored = self._with_keys(list(digests)).values([KEY, _DIGEST])
        known = dict(zip(*stored, strict=True))
        changed = {s[KEY]: s for s in samples if known.get(s[KEY]) != digests[s[KEY]]}
        for old in self._with_keys(list(changed.keys() & known)).iter_samples(autosave=True):
            # Only the fields that differ are written, so the user's tags stay.
            for name, value in self._values(changed[old[KEY]]).items():
                if _plain(old[name]) != _plain(value):
                    old[name] = value
        if new := [sample for key, sample in changed.items() if key not in known]:
            self._dataset.add_samples([fo.Sample(**self._values(sample)) for sample in new])
        return len(changed)

    def remove(self, keys: list[str]) -> None:
        for key in keys:
            self._show(key, [])
        self._dataset.delete_samples(self._with_keys(keys))

    def tagged(self, tags: list[str], fields: list[str]) -> list[list[Any]]:
        self._dataset.reload()
        paths = self._tag_paths()
        view = self._dataset.match({"$or": [{path: {"$in": tags}} for path in paths]})
        return [[s[name] if s.has_field(name) else None for name in fields] for s in view]

    def untag(self, keys: list[str], tags: list[str]) -> None:
        self._with_keys(keys).untag_samples(tags)
        self._with_keys(keys).untag_labels(tags)

    def _show(self, key: str, files: list[str]) -> None:
        self._files.update(files)
        self._files.subtract(self._files_of.get(key, []))
        self._files_of[key] = files

    def _with_keys(self, keys: list[str]) -> Any:
        return self._dataset.match({KEY: {"$in": keys}})

    def _tag_paths(self) -> list[str]:
        maps = self._dataset.get_field_schema(embedded_doc_type=fo.Label)
        return ["tags", *(f"{name}.tags" for name in maps)]

    def _values(self, sample: Sample) -> dict[str, Any]:
        values = {
            "filepath": sample["filepath"],
            "metadata": fo.ImageMetadata(width=sample["width"], height=sample["height"]),
            _DIGEST: _digest(sample),
        }
        for field in self._fields:
            value = sample.get(field.name)
            if value and field.kind == "mask":
                value = fo.Segmentation(mask_path=value)
            elif value and field.kind == "heatmap":
                value = fo.Heatmap(map_path=value, range=_HEAT_RANGE)
            values[field.name] = [] if value is None and field.kind == "words" else value
        return values

    def _dress(self) -> None:
        """Set the colours, the sidebar and the boxes that start ticked."""
        dataset, config = self._dataset, self._dataset.app_config
        masks = [field for field in self._fields if field.kind == "mask"]
        dataset.mask_targets = {
            field.name: {value: name for value, (name, _) in field.legend.items()}
            for field in masks
        }
        config.color_scheme = fo.ColorScheme(
            color_by="value",
            color_pool=["#6b84b0"],  # The words on a tile must not look like classes.
            opacity=_OPACITY,
            fields=[
                {
                    "path": field.name,
                    "maskTargetsColors": [
                        {"intTarget": value, "color": colour}
                        for value, (_, colour) in field.legend.items()
                    ],
                }
                for field in masks
            ],
            default_colorscale={"name": fo.app_config.colorscale},  # Else no heatmap draws.
        )
        ticked = [field.name for field in self._fields if field.ticked]
        config.active_fields = ActiveFields(paths=ticked, exclude=False)
        groups: dict[str, list[str]] = {"tags": []}
        for field in self._fields:
            groups.setdefault(field.group, []).append(field.name)
        config.sidebar_groups = [
            *(fo.SidebarGroupDocument(name=name, paths=paths) for name, paths in groups.items()),
            fo.SidebarGroupDocument(name="metadata", paths=_bookkeeping(), expanded=False),
        ]


def _bookkeeping() -> list[str]:
    sizes = ("size_bytes", "mime_type", "width", "height", "num_channels")
    own = ["id", "filepath", "created_at", "last_modified_at", _DIGEST]
    return [*own, *(f"metadata.{name}" for name in sizes)]


def _digest(sample: Sample) -> str:
    return hashlib.sha256(json.dumps(sample, sort_keys=True).encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    """A map as its path, since every new label has a new id."""
    return getattr(value, "mask_path", None) or getattr(value, "map_path", None) or value
