//! The `tender` program. Its code is a library, so that the tests can link it too.

fn main() -> std::process::ExitCode {
    tender::main()
}
