//! A bound on how much an archive's library may read before it must come back, as it keeps some of that in memory.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

use tokio_util::sync::CancellationToken;

/// How many more bytes may be read, and whether the unpacking has been cancelled.
pub(super) struct Meter<'a> {
    remaining: Cell<u64>,
    cancel: &'a CancellationToken,
}

/// A reader that fails once its meter has run out.
pub(super) struct Metered<'a, R>(R, &'a Meter<'a>);

impl<'a> Meter<'a> {
    pub(super) fn new(cancel: &'a CancellationToken) -> Self {
        Meter { remaining: Cell::new(0), cancel }
    }

    pub(super) fn allow(&self, bytes: u64) {
        self.remaining.set(bytes);
    }

    pub(super) fn on<R>(&'a self, reader: R) -> Metered<'a, R> {
        Metered(reader, self)
    }
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Metered(reader, meter) = self;
        if meter.cancel.is_cancelled() {
            return Err(io::Error::other("its task has ended"));
        }
        let length = reader.read(buffer)?;
        let left = meter.remaining.get().checked_sub(length as u64);
        meter.allow(left.ok_or_else(|| io::Error::other("what describes its entries is too large"))?);
        Ok(length)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}
