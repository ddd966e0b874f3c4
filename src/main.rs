//! The `kbroker` program. All of its code is in the library's `cli` module.

fn main() -> std::process::ExitCode {
    kbroker::cli::main()
}
