fn main() -> std::process::ExitCode {
    kbroker::cli::main()
}
