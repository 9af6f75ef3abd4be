# The tests on a real Mac, and the release archives. `.ci/run` has the checks for Linux.
name: macOS and archives

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Build
        id: build
        run: cargo build --locked --workspace --bins --tests
      # Each later step runs even if another fails, so that one run shows all that is wrong.
      - name: Self-test
        run: NSBX_ROOT="$RUNNER_TEMP/nsbx" target/debug/nsbx doctor --self-test
      - name: Tests
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: cargo test --locked --workspace --no-fail-fast
      - name: Tests of sandbox-exec and lsof
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: >-
          cargo test --locked --workspace --no-fail-fast --lib --tests -- --ignored
          a_fence_denies_only lsof_and_the_kernel the_self_test_sees the_daemon_that_the_manager_starts
      - name: A rehearsal against real launchd
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: cargo test --locked --workspace --test e2e -- --ignored --exact rehearsal::it_runs_under_real_launchd

  archives:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15, target: x86_64-apple-darwin }
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - run: cargo build --locked --release -p nsbx-cli --target "$TARGET"
      - run: .ci/archive "target/$TARGET/release/nsbx" "$TARGET" archives
      - uses: actions/upload-artifact@v4
        with:
          name: nsbx-${{ matrix.target }}
          path: archives/
          if-no-files-found: error
