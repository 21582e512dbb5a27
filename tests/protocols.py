"""A protocol of a test's own."""

import json

from lapdata.domain.review import Tier


def use_protocol(workspace, tiers=tuple(Tier), **options):
    """It takes the name of the default one, and so its place."""
    lines = (f"{key} = {json.dumps(value)}" for key, value in {"tiers": tiers, **options}.items())
    (workspace.root / "qc").mkdir(exist_ok=True)
    (workspace.root / "qc/three-tier.toml").write_text("\n".join(lines))
