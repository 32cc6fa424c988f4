name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  all:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: golang:1.26.8-bookworm
      options: --privileged --init --volume /mnt/scratch:/scratch
    env:
      # Sandboxes cannot write to the container's own overlay.
      TMPDIR: /scratch
      XDG_CACHE_HOME: /scratch/cache
      GOFLAGS: -buildvcs=false
      # The public data is not in the repository. Where it is missing, its tests skip.
      REPRISE_TEST_REQUIRE: ""
    steps:
      - uses: actions/checkout@v4
      - run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          chmod 1777 /scratch
          apt-get update -qq && apt-get install -y -qq bzip2
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: bash .ci/run

  kvm:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - name: Install the latest Firecracker release, and a guest kernel
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cd "$RUNNER_TEMP"
          gh release download --repo firecracker-microvm/firecracker --pattern 'firecracker-v*-x86_64.tgz'
          tar -xf firecracker-v*-x86_64.tgz
          sudo install release-*/firecracker-v*-x86_64 /usr/local/bin/firecracker
          sudo install release-*/jailer-v*-x86_64 /usr/local/bin/jailer
          docker run --rm --volume "$PWD/kernel:/kernel" debian:12 sh -c \
            'apt-get update -qq && apt-get download $(apt-cache depends linux-image-cloud-amd64 | grep -o "linux-image-[0-9].*") && dpkg-deb -x ./*.deb /kernel'
      # QEMU is not installed, so this fails if the runner's KVM does not work.
      - name: Run the Firecracker suite on real KVM, with the jailer
        run: |
          test -e /dev/kvm
          sudo env "PATH=$PATH" GOFLAGS=-buildvcs=false REPRISE_KERNEL="$(echo "$RUNNER_TEMP"/kernel/boot/vmlinuz-*)" make test-firecracker
