"""Review in Label Studio: its server, its accounts and the queues on it."""
