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
          # The older Ubuntu, so that the binaries need no glibc later than 2.35.
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-22.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-22.04-arm }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      NAME: ralph-flow-${{ github.ref_name }}-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked --release
      - name: Check that the tag is the crate's version
        run: test "$(target/release/ralph-flow --version)" = "ralph-flow ${GITHUB_REF_NAME#v}"
      - run: target/release/ralph-flow demo
      - name: Pack
        run: |
          mkdir -p "$NAME/completions"
          cp target/release/ralph-flow README.md LICENSE "$NAME"
          "$NAME/ralph-flow" man > "$NAME/ralph-flow.1"
          for shell in bash fish zsh; do
            "$NAME/ralph-flow" completions "$shell" > "$NAME/completions/ralph-flow.$shell"
          done
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: ${{ env.NAME }}.tar.gz
          if-no-files-found: error

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.tar.gz SHA256SUMS
