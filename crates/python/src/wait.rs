//! Waits that let other threads run, and that a signal ends.

use std::time::{Duration, Instant};

use hipshare::ErrorKind;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::raise;

/// How long a signal may go unanswered.
const SLICE: Duration = Duration::from_millis(100);

/// Repeats `attempt`, without the GIL, until it does anything but time out or miss a name, or until
/// `timeout` seconds have passed. `None` waits for ever.
pub fn wait<T: Send>(
    py: Python<'_>,
    timeout: Option<f64>,
    mut attempt: impl FnMut(Duration) -> hipshare::Result<T> + Send,
) -> PyResult<T> {
    let deadline = match timeout {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
            return Err(PyValueError::new_err(format!(
                "timeout is {seconds}; give 0 or more seconds, or None"
            )));
        }
        Some(seconds) => {
            Duration::try_from_secs_f64(seconds).ok().and_then(|time| Instant::now().checked_add(time))
        }
        None => None,
    };
    hipshare::as_one_wait(|| {
        loop {
            let left =
                deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
            match py.detach(|| attempt(left.min(SLICE))) {
                Err(error)
                    if left > SLICE && matches!(error.kind(), ErrorKind::Timeout | ErrorKind::NotFound) =>
                {
                    py.check_signals()?;
                }
                outcome => return outcome.map_err(raise),
            }
        }
    })
}
