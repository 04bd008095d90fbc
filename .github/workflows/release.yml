# Builds a wheel, an archive and an image for each architecture, all from one binary.
# A tag such as v0.1.0 also drafts a release with those files. Nothing goes to a package index or an image registry.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # Each runs on its own architecture, so the C libraries need no cross compiler, and the results can be tried.
        include:
          - {arch: x86_64, runner: ubuntu-24.04}
          - {arch: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Read the version
        run: |
          version=$(python3 -c 'import tomllib; print(tomllib.load(open("Cargo.toml", "rb"))["package"]["version"])')
          if [[ $GITHUB_REF_TYPE == tag && $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has version $version."
            exit 1
          fi
          echo "VERSION=$version" >>"$GITHUB_ENV"

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.arch }}
          manylinux: "2_28"
          container: quay.io/pypa/manylinux_2_28_${{ matrix.arch }}
          rust-toolchain: "1.95"
          # OpenSSL's build needs IPC::Cmd, Time::Piece and other modules that the image's Perl lacks.
          before-script-linux: dnf install --assumeyes perl-core
          args: --release --out wheels

      - name: Try the wheel
        run: ALLUVIUM_WHEEL=$(echo wheels/*.whl) scripts/install-checks wheel

      - name: Make the archive
        run: |
          name=alluvium-$VERSION-linux-$ARCH
          mkdir dist "$name"
          cp wheels/*.whl dist
          unzip -j wheels/*.whl '*.data/scripts/alluvium' -d "$name"
          cp -r LICENSE README.md CHANGELOG.md config deploy docs "$name"
          tar --create --gzip --owner 0 --group 0 --file "dist/$name.tar.gz" "$name"

      - name: Build and try the image
        run: |
          # This folder takes the place of the Dockerfile's build stage.
          install -D "alluvium-$VERSION-linux-$ARCH/alluvium" prebuilt/out/alluvium
          mkdir prebuilt/out/empty
          docker build --build-context build=prebuilt --tag "alluvium:$VERSION" .
          docker run --rm --volume "$PWD/config/sample:/sample:ro" "alluvium:$VERSION" ingest /sample/orders orders
          docker save "alluvium:$VERSION" | gzip >"dist/alluvium-$VERSION-image-$ARCH.tar.gz"

      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.arch }}
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true

      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum alluvium-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "Alluvium $GITHUB_REF_NAME" \
            --notes "CHANGELOG.md says what has changed, and how to upgrade." alluvium-* SHA256SUMS
