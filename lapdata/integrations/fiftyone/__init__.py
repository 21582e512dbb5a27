"""The FiftyOne App. Only `host`, a process of its own, imports FiftyOne."""
