//! Pickles on their way into and out of Python, with as few copies as the stable ABI allows.

use std::sync::Mutex;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use tender_calls::{Arguments, Value};
use tender_sdk::Bytes;
use tender_sdk::program::lock;

/// Up to this size, to copy bytes costs less than to share them.
const SMALL_BYTES: usize = 64 << 10;

pub(crate) fn bytes_from_python(bytes: PyBackedBytes) -> Bytes {
    if bytes.len() <= SMALL_BYTES { Bytes::copy_from_slice(&bytes) } else { Bytes::from_owner(bytes) }
}

pub(crate) fn from_python(parts: Vec<PyBackedBytes>) -> Value {
    parts.into_iter().map(bytes_from_python).collect()
}

/// A small value as `bytes`, and any other as [`Pieces`].
pub(crate) fn to_python(py: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    let pieces = value.into_pieces();
    match &pieces[..] {
        [only] => Ok(PyBytes::new(py, only).into_any()),
        _ => Pieces(Mutex::new(Box::new(pieces.into_iter()))).into_bound_py_any(py),
    }
}

pub(crate) fn arguments_to_python(py: Python<'_>, arguments: Arguments) -> PyResult<Bound<'_, PyAny>> {
    match arguments {
        Arguments::Whole(value) => to_python(py, value),
        Arguments::Arriving(pieces) => Pieces(Mutex::new(Box::new(pieces.into_iter()))).into_bound_py_any(py),
    }
}

/// A large value, whose pieces are freed as they are read.
#[pyclass(frozen, module = "tender._native")]
pub(crate) struct Pieces(Mutex<Box<dyn Iterator<Item = Bytes> + Send>>);

#[pymethods]
impl Pieces {
    /// Waits for the next piece, which is empty at the end. It keeps the interpreter, as a busy thread that got that
    /// would hold each piece up for milliseconds.
    fn take<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        let piece = lock(&self.0).next().unwrap_or_default();
        PyBytes::new(py, &piece)
    }
}
