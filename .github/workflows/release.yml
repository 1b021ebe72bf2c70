# Builds the packages for each system, and keeps them with the workflow's run. It publishes nothing.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        # The oldest Linux image, since a program needs the C library that it was built with, or a newer one.
        runner: [ubuntu-22.04, macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      # Neither an assembler on the runner nor the Visual C++ runtime on the user's machine is then needed.
      AWS_LC_SYS_PREBUILT_NASM: "1"
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/release "$GITHUB_REPOSITORY"
      - if: runner.os != 'Windows'
        run: scripts/try-packages
      - if: runner.os == 'Windows'
        run: python -m pip install target/dist/*.whl && atlas-workflows run pros-and-cons task --rehearse
      - uses: actions/upload-artifact@v5
        with:
          name: atlas-${{ runner.os }}
          path: target/dist
