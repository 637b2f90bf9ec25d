name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CARGO_TERM_COLOR: always
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Let bubblewrap and Chromium make user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - uses: mamba-org/setup-micromamba@v3
      - run: .ci/run

  macos:
    runs-on: macos-26
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: cargo test --locked --no-fail-fast

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Install from the packaged crate
        run: |
          cargo package --locked --no-verify
          mkdir "$RUNNER_TEMP/crate"
          tar -xzf target/package/ralph-flow-*.crate -C "$RUNNER_TEMP/crate" --strip-components 1
          cargo install --locked --debug --path "$RUNNER_TEMP/crate"
          rm -rf "$RUNNER_TEMP/crate"
      - name: Run it away from the checkout
        working-directory: ${{ runner.temp }}
        run: |
          ralph-flow demo demo
          ralph-flow report --project demo
