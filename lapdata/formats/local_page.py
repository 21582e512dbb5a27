"""The frame of the plain pages that a researcher opens from the workspace's folder."""

_STYLE = """
body { font: 15px system-ui, sans-serif; margin: 1.5em; background: #16181c; color: #e8e8e8 }
h2 { font-size: 1.1em; margin: 1.6em 0 .2em } p { margin: .3em 0 .6em; color: #b8bcc4 }
code { color: #8fd3ff; user-select: all }
"""


def encode_page(title: str, style: str, lead: str, body: str) -> bytes:
    """The caller escapes its text."""
    return (
        f'<!doctype html><meta charset="utf-8"><title>{title}</title>'
        f"<style>{_STYLE}{style}</style><h1>{title}</h1><p>{lead}</p>{body}"
    ).encode()
