fn main() -> std::process::ExitCode {
    tender::main()
}
