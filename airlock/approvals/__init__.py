"""A person's word, effects that happen at most once, and undoing a failed transaction."""
