//! A Celery task as it lies in a list of dead letters.

use std::time::SystemTime;

use k8s_openapi::jiff::Timestamp;

use crate::broker::DeadLetter;

// The app adds the workerpool headers, as docs/sources/celery.md shows.
pub const FAILED_AT: &str = "workerpool-failed-at";
pub const PEEK_HEADERS: [&str; 7] =
    ["id", FAILED_AT, "workerpool-attempts", "workerpool-reason", "task", "argsrepr", "kwargsrepr"];

/// Takes the values of `PEEK_HEADERS`. The body is shown as Celery's logs show it: the real one is encoded, and may
/// be a pickle.
pub fn describe_task(headers: Vec<Option<String>>) -> DeadLetter {
    let mut headers = headers.into_iter();
    let [id, failed_at, attempts, reason, call @ ..] = PEEK_HEADERS.map(|_| headers.next().flatten());
    DeadLetter {
        id,
        sent_at: failed_at.and_then(|at| at.parse::<Timestamp>().ok()).map(SystemTime::from),
        attempts: attempts.and_then(|attempts| attempts.parse().ok()),
        reason,
        body: call.map(Option::unwrap_or_default).join(" ").into_bytes(),
    }
}
