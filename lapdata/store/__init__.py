"""The workspace's SQLite database and files."""
