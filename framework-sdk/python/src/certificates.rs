//! Keys for engines that authenticate by TLS. Python's standard library cannot make them.

use pyo3::prelude::*;

use crate::TenderError;

/// A new certificate that is signed by its own key, and that key, in PEM.
#[pyfunction]
pub(crate) fn self_signed_certificate() -> PyResult<(String, String)> {
    let made = rcgen::generate_simple_self_signed(["tender".to_owned()]);
    let made = made.map_err(|error| TenderError::new_err(error.to_string()))?;
    Ok((made.cert.pem(), made.signing_key.serialize_pem()))
}
