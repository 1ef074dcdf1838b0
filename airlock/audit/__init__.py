"""The audit trail: a hash-chained JSON line for every decision and outcome."""

from airlock.audit.auditor import Auditor
from airlock.audit.progress import progress_bar
from airlock.audit.reader import Damaged, Record, read_trail, tail, time_of
from airlock.audit.verifier import Verification, verify

__all__ = [
    "Auditor",
    "Damaged",
    "Record",
    "Verification",
    "progress_bar",
    "read_trail",
    "tail",
    "time_of",
    "verify",
]
