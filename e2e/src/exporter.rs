//! Serves the producer's metrics, as the example worker serves its own.

pub use example_worker::metrics::serve_metrics as serve;
