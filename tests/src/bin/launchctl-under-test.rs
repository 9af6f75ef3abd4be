//! The stand-in `launchctl`, built here so that Cargo makes it before these tests run.

fn main() -> std::process::ExitCode {
    nsbx_standin::launchctl::main()
}
