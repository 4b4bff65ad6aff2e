//! Puts a device's times on the host's clock, without ever waiting for the device.
//!
//! A GPU tells only the time between two fences. But each fence is reached after it was queued or last seen
//! pending, and before it was seen done. So one fence is the anchor, with a time within its own bounds, and
//! whenever that would put another outside its bounds, the other takes over, at the nearest one. Work on
//! an idle stream and the program's own waits make the bounds tight.

use std::time::Instant;

use hipshare_runtime::backend::Fence;

use crate::recorder::now;

/// The driver gives times with 24 bits, which at this distance are good to 10 ns.
const FARTHEST: u64 = 100_000_000;

/// A timed fence that has been queued.
pub(super) struct Stamp {
    pub fence: Box<dyn Fence>,
    /// The latest time at which it had not been reached.
    pub not_before: u64,
}

/// One device's clock.
#[derive(Default)]
pub(super) struct Clock {
    anchor: Option<(Box<dyn Fence>, u64)>,
}

impl Clock {
    /// When a fence that was done at `not_after` was reached, and a fence that is free for use again.
    pub fn read(&mut self, stamp: Stamp, not_after: u64) -> (u64, Option<Box<dyn Fence>>) {
        let Stamp { fence, not_before } = stamp;
        if let Some(instant) = fence.instant() {
            return (on_trace_clock(instant), Some(fence));
        }
        let estimate = self.anchor.as_ref().and_then(|&(ref anchor, time)| {
            let (distance, is_later) = fence.since(&**anchor).ok()?;
            let distance = distance.as_nanos() as u64;
            Some((if is_later { time + distance } else { time.saturating_sub(distance) }, distance))
        });
        match estimate {
            Some((time, ..FARTHEST)) if (not_before..=not_after).contains(&time) => (time, Some(fence)),
            _ => {
                let time = estimate.map_or(0, |(time, _)| time).max(not_before).min(not_after);
                (time, self.anchor.replace((fence, time)).map(|(old, _)| old))
            }
        }
    }
}

/// Both are the same clock, but an `Instant` hides its value.
fn on_trace_clock(instant: Instant) -> u64 {
    static ORIGIN: std::sync::LazyLock<(Instant, u64)> = std::sync::LazyLock::new(|| {
        let readings = std::iter::repeat_with(|| (now(), Instant::now(), now())).take(8);
        let (_, instant, time) =
            readings.min_by_key(|(before, _, after)| after - before).expect("8 readings");
        (instant, time)
    });
    let (origin, time) = *ORIGIN;
    let [ahead, behind] = [instant - origin, origin - instant].map(|distance| distance.as_nanos() as u64);
    (time + ahead).saturating_sub(behind)
}

#[cfg(test)]
mod tests {
    use std::any::Any;
    use std::time::Duration;

    use hipshare_runtime::backend::Result;

    use super::*;

    /// A fence that was reached at this time of a device's own.
    struct Reached(u64);

    impl Fence for Reached {
        fn is_done(&self) -> Result<bool> {
            Ok(true)
        }

        fn synchronize(&self) -> Result<()> {
            unreachable!("a trace waits for nothing")
        }

        fn since(&self, earlier: &dyn Fence) -> Result<(Duration, bool)> {
            let Self(earlier) = (earlier as &dyn Any).downcast_ref().unwrap();
            let milliseconds = self.0.abs_diff(*earlier) as f32 / 1e6;
            Ok((Duration::from_secs_f64(f64::from(milliseconds) / 1e3), self.0 >= *earlier))
        }
    }

    /// How far the clock is off for a fence that was reached at `time`, with bounds so far from that.
    fn error(clock: &mut Clock, device_time: u64, time: u64, [before, after]: [u64; 2]) -> u64 {
        let stamp = Stamp { fence: Box::new(Reached(device_time)), not_before: time - before };
        clock.read(stamp, time + after).0.abs_diff(time)
    }

    #[test]
    fn one_prompt_fence_corrects_all_later_ones() {
        let mut clock = Clock::default();
        let mut read = |time, bounds| error(&mut clock, time + 777_777_777, time, bounds);
        assert_eq!(read(5_000_000, [900_000, 900_000]), 900_000);
        assert_eq!(read(6_000_000, [3_000, 900_000]), 3_000);
        for time in [5_500_000, 7_000_000, 90_000_000] {
            assert!(read(time, [900_000, 900_000]) <= 3_010);
        }
    }

    #[test]
    fn hours_of_drift_do_not_add_up() {
        for drift in [-50, 50] {
            let mut clock = Clock::default();
            for time in (1..200_000).map(|step| step * 40_000_000u64) {
                let device_time = time.saturating_add_signed(time as i64 / 1_000_000 * drift);
                assert!(error(&mut clock, device_time, time, [3_000, 8_000]) <= 8_000);
            }
        }
    }
}
