//! The `tender-master` binary.

/// The allocator. A busy master spends a tenth of its time in glibc's, which also leaves a large heap in small pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tender_master::main()
}
