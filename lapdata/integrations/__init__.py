"""Label Studio and FiftyOne."""
