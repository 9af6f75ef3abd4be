//! The stand-in `launchctl`.

fn main() -> std::process::ExitCode {
    nsbx_standin::launchctl::main()
}
