"""The job handler of the plain consumers, which writes to the test bed's ledger.

A job fails at once if it is poison, or while the file that OUTAGE_FILE names exists.
"""

import json
import os
import time
from pathlib import Path
from typing import Any


def record_step(step: str, job: dict[str, Any]) -> None:
    entry = {"step": step, "at": time.time(), "pod": os.environ["HOSTNAME"], "job": job}
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def record_delivery(body: bytes) -> int:
    """Returns the number of deliveries of this job to any pod, this one included."""
    job = json.loads(body)
    record_step("Delivered", job)
    lines = Path(os.environ["LEDGER"]).read_text().splitlines()
    return sum('"Delivered"' in line and job["id"] in line for line in lines)


def run_job(body: str | bytes) -> None:
    job = json.loads(body)
    record_step("Started", job)
    if job["poison"] or Path(os.environ["OUTAGE_FILE"]).exists():
        record_step("Failed", job)
        raise RuntimeError(f"job {job['id']} failed")
    time.sleep(job["seconds"])
    record_step("Done", job)
