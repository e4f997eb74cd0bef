name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test-and-benchmark:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test
      - name: Benchmark
        shell: bash
        run: |
          scripts/bench --benchmark_out=bench.json | tee bench.txt
          { echo '```'; cat bench.txt; echo '```'; } >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: bench-${{ matrix.os }}
          path: bench.json

  windows:
    strategy:
      fail-fast: false
      matrix:
        system: [ucrt64, clang64]
    runs-on: windows-2025
    timeout-minutes: 30
    defaults:
      run:
        shell: msys2 {0}
    steps:
      - uses: actions/checkout@v4
      - uses: msys2/setup-msys2@v2
        with:
          msystem: ${{ matrix.system }}
      - run: scripts/test

  # On macOS the tests also have Core ML predict, before and after each rewrite.
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Choose MinGW-w64
        if: runner.os == 'Windows'
        run: echo CC=gcc >>"$GITHUB_ENV"
      - run: pipx run cibuildwheel --output-dir wheels
      - run: pip install wheels/*.whl onnx onnxruntime coremltools torch pytest
      - run: pytest tests/python --ignore tests/python/pytorch # all-checks has those
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: wheels/*.whl

  # The core, against the real SDKs. Nothing runs.
  phones:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Android
        run: |
          cmake -B build-android --toolchain "$ANDROID_NDK_HOME/build/cmake/android.toolchain.cmake" \
            -DANDROID_ABI=arm64-v8a -DANDROID_PLATFORM=24
          cmake --build build-android --parallel
      - name: iOS
        run: |
          cmake -B build-ios -DCMAKE_SYSTEM_NAME=iOS -DCMAKE_OSX_ARCHITECTURES=arm64 -DNIBFOLD_OPENMP=OFF
          cmake --build build-ios --parallel

  all-checks:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install -y git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE" && .ci/run
