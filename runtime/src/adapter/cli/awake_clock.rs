//! A clock that stands still while the node does.
//!
//! A node that is stopped, as by Ctrl-Z or in a frozen container, hears nothing. That time must not
//! count as a CLI's silence, or a turn would end in the middle of its answer.

use std::time::Duration;

use tokio::time::Instant;

/// Whoever waits by this clock ticks it at least this often.
pub const TICK_INTERVAL: Duration = Duration::from_millis(200);
/// A longer gap between two ticks means that the node was not listening.
const GAP_MAX: Duration = Duration::from_millis(500);

pub struct AwakeClock {
    elapsed: Duration,
    ticked_at: Instant,
}

impl AwakeClock {
    pub fn start() -> Self {
        Self { elapsed: Duration::ZERO, ticked_at: Instant::now() }
    }

    pub fn tick(&mut self) {
        let now = Instant::now();
        let gap = now - self.ticked_at;
        if gap <= GAP_MAX {
            self.elapsed += gap;
        }
        self.ticked_at = now;
    }

    /// From the start to the latest tick, without the gaps.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_gap_between_ticks_does_not_count() {
        let mut clock = AwakeClock::start();
        for gap in [TICK_INTERVAL, Duration::from_secs(3), TICK_INTERVAL] {
            tokio::time::advance(gap).await;
            clock.tick();
        }
        assert_eq!(clock.elapsed(), 2 * TICK_INTERVAL);
    }
}
