//! The `tender-agent` program.

fn main() -> std::process::ExitCode {
    tender_agent::main()
}
