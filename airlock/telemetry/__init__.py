"""Logs, spans and metrics. None of them holds an argument or a result."""

from airlock.telemetry.logs import log_outcome, warn, warn_of_fault
from airlock.telemetry.spans import current, end_span, observe, start_span

__all__ = ["current", "end_span", "log_outcome", "observe", "start_span", "warn", "warn_of_fault"]
