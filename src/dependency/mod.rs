//! What the broker's figures say of whatever is behind the workers: that it is failing, or saturated. Pure.

mod breaker;
mod detector;
mod failures;
mod saturation;
#[cfg(test)]
mod tests;

pub use breaker::{Breaker, Open};
pub use detector::{DeliveryLimits, Prefetch};
pub use failures::Outcomes;
pub use saturation::{Load, Saturated, Saturation};
