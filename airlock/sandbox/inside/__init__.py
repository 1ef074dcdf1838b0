"""The code that runs in a sandbox. It imports nothing from the rest of Airlock."""

OUT_OF_MEMORY = "went over its memory limit"


def describe_exit(status: int) -> str:
    if status > 128:
        return f"was killed by signal {status - 128}"
    return f"exited with status {status}"
