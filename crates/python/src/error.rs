//! The exception for each of the crate's errors.

use hipshare::ErrorKind;
use pyo3::exceptions::{PyEOFError, PyMemoryError, PyRuntimeError, PyTimeoutError, PyValueError};
use pyo3::{PyErr, create_exception};

create_exception!(hipshare, Error, PyRuntimeError, "A failure for which Python has no exception of its own.");
create_exception!(hipshare, NotFoundError, Error, "No living process offers that name.");
create_exception!(hipshare, ExpiredError, Error, "A pickle was opened after its memory had been released.");
create_exception!(hipshare, PeerExitedError, Error, "The process at the other end has exited.");

pub fn raise(error: hipshare::Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Timeout => PyTimeoutError::new_err(message),
        ErrorKind::Invalid => PyValueError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::Closed => PyEOFError::new_err(message),
        ErrorKind::NotFound => NotFoundError::new_err(message),
        ErrorKind::Expired => ExpiredError::new_err(message),
        ErrorKind::PeerExited => PeerExitedError::new_err(message),
        _ => Error::new_err(message),
    }
}
