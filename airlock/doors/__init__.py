"""What all doors share: driving a call through its pipeline from sync, async or streaming code."""
