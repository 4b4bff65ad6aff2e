//! Waits that let other threads run, and that a signal ends.

use std::cell::Cell;
use std::time::Duration;

use hipshare::binding::{Attempt, Host, interruptible};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::raise;

thread_local! {
    /// What a signal handler raised during this thread's call.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

static PYTHON: Host = Host { unlocked: |slow| Python::attach(|py| py.detach(slow)), is_interrupted };

/// A daemon thread may still be waiting when the interpreter has gone.
fn is_interrupted() -> bool {
    let raised = RAISED.take().or_else(|| Python::try_attach(|py| py.check_signals().err())?);
    let is_interrupted = raised.is_some();
    RAISED.set(raised);
    is_interrupted
}

/// Makes a call that takes effect after its wait. The crate releases the GIL for the wait, and has it again
/// from its last look for signals until the call returns, so a call that raises has not happened.
///
/// The call is given `timeout` seconds. `None` waits for ever.
pub fn call<T>(
    _attached: Python<'_>,
    timeout: Option<f64>,
    call: impl FnOnce(Duration) -> hipshare::Result<T>,
) -> PyResult<T> {
    let timeout = match timeout {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
            let message = format!("timeout is {seconds}; give 0 or more seconds, or None");
            return Err(PyValueError::new_err(message));
        }
        Some(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        None => Duration::MAX,
    };
    let outcome = PYTHON.run(|| call(timeout));
    RAISED.take().map_or_else(|| outcome.map_err(raise), Err)
}

/// [`call`] for one whose result can be thrown away, and which runs wholly without the GIL.
pub fn wait<T: Send>(
    py: Python<'_>,
    timeout: Option<f64>,
    wait: impl FnOnce(Duration) -> hipshare::Result<T> + Send,
) -> PyResult<T> {
    call(py, timeout, |timeout| interruptible(|| wait(timeout)))
}

/// A result, or else the descriptor to wait for and whether a message's own work is why.
pub type Attempted<T> = (Option<T>, i32, bool);

/// [`call`] for an event loop's, which never waits.
pub fn attempt<T, U>(
    py: Python<'_>,
    attempt: impl FnOnce() -> hipshare::Result<Attempt<T>>,
    convert: impl FnOnce(T) -> U,
) -> PyResult<Attempted<U>> {
    Ok(match call(py, None, |_| attempt())? {
        Attempt::Done(result) => (Some(convert(result)), -1, false),
        Attempt::Later(descriptor) => (None, descriptor, false),
        Attempt::AfterWork(descriptor) => (None, descriptor, true),
    })
}

/// Makes a call in which a stopped process gets milliseconds to answer, and not a second.
#[pyfunction]
pub fn impatiently<'py>(call: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    hipshare::binding::impatiently(|| call.call0())
}
