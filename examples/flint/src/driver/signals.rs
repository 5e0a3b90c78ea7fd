//! Ending tidily on Ctrl-C: no executor, private cluster or half-saved file stays behind.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::Driver;
use crate::storage::lock;

/// Nothing until the thread that waits for signals has been started.
static DRIVERS: Mutex<Option<Vec<Weak<Driver>>>> = Mutex::new(None);
/// After a signal, it stays locked until the process has ended.
static LITTER: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

static HAS_COME: AtomicBool = AtomicBool::new(false);

pub(super) fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}

pub(super) fn watch(driver: &Arc<Driver>) -> io::Result<()> {
    let mut drivers = lock(&DRIVERS);
    if drivers.is_none() {
        listen()?;
    }
    let drivers = drivers.get_or_insert_default();
    drivers.retain(|driver| driver.strong_count() > 0);
    drivers.push(Arc::downgrade(driver));
    Ok(())
}

/// The thread outlives every driver, since a signal that has been listened for never again ends the process.
fn listen() -> io::Result<()> {
    let (listening, is_listening) = std::sync::mpsc::channel();
    let wait = async move {
        let signal = tender_sdk::stop_signal()?;
        let _ = listening.send(());
        exit(signal.await)
    };
    let on_runtime = || tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(wait);
    let thread = std::thread::Builder::new().name("flint-signals".into()).spawn(on_runtime)?;
    is_listening.recv().or_else(|_| thread.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())))
}

fn exit(signal: u8) -> ! {
    HAS_COME.store(true, Ordering::Relaxed);
    let litter = lock(&LITTER);
    litter.iter().for_each(|path| drop(std::fs::remove_file(path)));
    let drivers = lock(&DRIVERS).clone();
    drivers.iter().flatten().filter_map(Weak::upgrade).for_each(|driver| driver.end());
    // As a shell reports a process that this signal ended.
    std::process::exit(128 + i32::from(signal))
}

/// Keeps an interrupted program from reporting a failure, or going on, while it is being ended.
pub(super) fn wait_if_exiting() {
    drop(lock(&LITTER));
}

/// A file to remove if a signal comes while this lives.
pub(crate) struct TempFileGuard(PathBuf);

impl TempFileGuard {
    pub(crate) fn new(path: &Path) -> Self {
        lock(&LITTER).insert(path.into());
        TempFileGuard(path.into())
    }
}

impl Drop for TempFileGuard {
    fn drop(&mut self) {
        lock(&LITTER).remove(&self.0);
    }
}
