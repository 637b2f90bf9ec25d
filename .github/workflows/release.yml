name: Release

on:
  push:
    tags: ["v[0-9]+.*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    strategy:
      matrix:
        include:
          # In Debian 12, so that the binaries need no glibc later than 2.34.
          - { name: linux-x64, runner: ubuntu-24.04, container: "rust:1.95-bookworm" }
          - { name: linux-arm64, runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          - { name: darwin-arm64, runner: macos-26 }
          - { name: darwin-x64, runner: macos-26-intel }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - if: matrix.container
        run: apt-get update -qq && apt-get install -qq --no-install-recommends npm python3-venv
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Install maturin
        run: |
          python3 -m venv "$RUNNER_TEMP/python"
          "$RUNNER_TEMP/python/bin/pip" install maturin==1.16.0
          echo "$RUNNER_TEMP/python/bin" >> "$GITHUB_PATH"
      - run: packaging/build
      - name: Check that the tag is the crate's version
        run: test "$(target/release/ralph-flow --version)" = "ralph-flow ${GITHUB_REF_NAME#v}"
      - run: packaging/try
      - name: Keep one copy of the launcher's package, which is the same everywhere
        if: matrix.name != 'linux-x64'
        run: rm "target/dist/ralph-flow-${GITHUB_REF_NAME#v}.tgz"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.name }}
          path: target/dist
          if-no-files-found: error

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- ralph* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./ralph* SHA256SUMS
