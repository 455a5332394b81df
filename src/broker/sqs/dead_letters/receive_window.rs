//! How many messages to receive at once. SQS limits a receive by count only, so bytes are bounded through the sizes
//! seen so far.

const MAX_MESSAGES: usize = 80;
const MAX_BYTES: usize = 2 << 20;

pub struct ReceiveWindow {
    /// The initial count, plus all messages received since.
    max_count: usize,
    max_message_bytes: usize,
}

impl ReceiveWindow {
    pub fn new(initial_count: usize) -> Self {
        Self { max_count: initial_count, max_message_bytes: 0 }
    }

    /// It at most doubles with each receive.
    pub fn message_count(&self) -> usize {
        (MAX_BYTES / self.max_message_bytes.max(1)).min(self.max_count).clamp(1, MAX_MESSAGES)
    }

    pub fn record_sizes(&mut self, sizes: impl Iterator<Item = usize>) {
        for size in sizes {
            self.max_count += 1;
            self.max_message_bytes = self.max_message_bytes.max(size);
        }
    }

    pub fn shrink_to_one(&mut self) {
        self.max_message_bytes = MAX_BYTES;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_grows_to_its_limit_in_messages_or_bytes() {
        for (size, expected) in [(100, [1, 2, 4, 8, 16, 32, 64, 80]), (500_000, [1, 2, 4, 4, 4, 4, 4, 4])] {
            let mut window = ReceiveWindow::new(1);
            for count in expected {
                assert_eq!(window.message_count(), count, "{size} bytes");
                window.record_sizes(std::iter::repeat_n(size, count));
            }
        }
    }
}
