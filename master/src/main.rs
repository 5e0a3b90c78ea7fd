fn main() -> std::process::ExitCode {
    tender_master::main()
}
