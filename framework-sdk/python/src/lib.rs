//! `tender._native`: the SDK and the framework for calls, as the Python package uses them.
//!
//! It only converts and waits. The API that users see is in Python, and `tender/_native.pyi` has this module's types.

mod background;
mod calls;
mod certificates;
mod events;
mod scheduler;
mod specs;
mod values;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(tender, TenderError, PyException, "The cluster cannot be reached, or has refused.");

/// Converts an error of the SDK. One that the arguments have caused is a `ValueError`.
fn raise(error: impl Into<tender_sdk::Error>) -> PyErr {
    match error.into() {
        tender_sdk::Error::Invalid(why) => PyValueError::new_err(why.to_string()),
        error => TenderError::new_err(error.to_string()),
    }
}

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::TenderError;
    #[pymodule_export]
    use crate::calls::{Caller, Function, Worker};
    #[pymodule_export]
    use crate::certificates::self_signed_certificate;
    #[pymodule_export]
    use crate::scheduler::Scheduler;
    #[pymodule_export]
    use crate::specs::{Files, local_environment, round_gpus};
    #[pymodule_export]
    use crate::values::Pieces;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
