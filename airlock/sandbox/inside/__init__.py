"""The code that runs in a sandbox. It imports nothing from the rest of Airlock."""

OUT_OF_MEMORY = "went over its memory limit"


def describe_exit(status: int) -> str:
    if not 0 <= status <= 128:
        return "was killed" + (f" by signal {status - 128}" if status > 0 else "")
    return f"exited with status {status}"
