//! Hands freed memory back to the system. Left alone, glibc keeps the most that a scrape or a burst ever took.

use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_secs(10);
/// glibc's own first value. Unless it is set, it grows to the largest block that has been freed.
const OWN_MAPPING_FROM: i32 = 128 << 10;

pub async fn keep_small() {
    // SAFETY: neither call takes a pointer, and both take the allocator's locks.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, OWN_MAPPING_FROM) };
    loop {
        tokio::time::sleep(TRIM_EVERY).await;
        // SAFETY: as above.
        unsafe { libc::malloc_trim(0) };
    }
}
