//! What Tender's programs need of the operating system: files, clocks, signals, sockets and randomness.
//!
//! Nothing here speaks to a cluster; `tender-net` does that. With the feature `program` it also has what a whole
//! program needs: its settings, its log and its exit.

pub mod cache;
pub mod files;
#[cfg(feature = "program")]
pub mod program;
pub mod tcp;
pub mod unix;

mod backoff;
mod clock;
#[cfg(feature = "program")]
mod logins;
mod random;
mod remove;
mod signals;
mod space;

pub use backoff::{Backoff, retry_for, with_jitter};
pub use clock::Clock;
#[cfg(feature = "program")]
pub use logins::{registry_login, written_login};
pub use random::{random_number, random_secret};
pub use signals::{is_ignored, stop_signal};
pub use space::Space;

/// A runtime for the calling thread. A core has one owner anyway, and a hop between threads costs more than
/// handling a message does.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(32).build()
}

/// This machine's name, as the kernel has it.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Lets this process open as many files and sockets as it may.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

/// The user that this process runs as. In a container it may have no name, and goes by its number.
pub fn login_name() -> tender_protocol::User {
    let name = uzers::get_effective_username().and_then(|name| name.to_str()?.parse().ok());
    name.unwrap_or_else(|| {
        format!("uid-{}", uzers::get_effective_uid()).parse().expect("that is a valid name")
    })
}

/// Locks a mutex whose holders keep its content whole even if they panic.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs blocking work off the runtime's thread.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Boxing the work has tokio's task compiled once for each `T`, and not for each caller.
    let work: Box<dyn FnOnce() -> T + Send> = Box::new(work);
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
