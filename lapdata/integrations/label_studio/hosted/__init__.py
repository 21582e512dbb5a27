"""Code that runs in the server's own environment, and so imports nothing of lapdata."""
