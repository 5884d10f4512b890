name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container: rust:1.100-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      # The builds of actions/setup-python need a newer glibc than this container has.
      - run: uv python install && dirname "$(uv python find)" >> "$GITHUB_PATH"
      - uses: actions/setup-go@v6
        with:
          go-version-file: benches/peers/benthos/go.mod
          cache: false
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: 25
      - uses: actions/setup-node@v6
        with:
          node-version-file: .node-version
      - run: git config --global --add safe.directory "$PWD" && bash .ci/run

  binary:
    needs: test
    strategy:
      matrix:
        include:
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-14, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    env:
      ARCHIVE: catchment-${{ github.ref_name }}-${{ matrix.target }}.tar.gz
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.100 --profile minimal && cargo +1.100 build --release --locked
      - name: Run the starter, and pack the binary
        run: |
          target/release/catchment init starter && target/release/catchment test starter/flights.yaml
          tar -czf "$ARCHIVE" LICENSE README.md CHANGELOG.md -C target/release catchment
          shasum -a 256 "$ARCHIVE" > "$ARCHIVE.sha256"
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.target }}
          path: catchment-*.tar.gz*

  image:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    env:
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker build --tag "$image" .
          docker run --rm "$image" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker push "$image"

  release:
    needs: [binary, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: binary-*
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file CHANGELOG.md
