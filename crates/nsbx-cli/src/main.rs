//! The `nsbx` binary.

fn main() -> std::process::ExitCode {
    nsbx_cli::main()
}
