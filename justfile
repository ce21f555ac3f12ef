# `./run RECIPE` installs what these recipes need, then runs one.

set positional-arguments

kasir := quote(env_var_or_default("CARGO_TARGET_DIR", "target") / "debug/kasir")

_list:
    @echo "Usage: ./run RECIPE [ARGUMENTS]"
    @"$(./run which just)" --list --unsorted

# Walk orders down every path of a sandbox shop; --stay keeps the shop running
demo *args: _binaries
    @exec {{ kasir }} demo "$@"

# Serve a sandbox shop until Ctrl-C
up *args: _binaries
    @exec {{ kasir }} up --sandbox "$@"

# Run the tests; arguments go to nextest, or to cargo test without it
test *args: _binaries
    @./run which python >/dev/null
    @./run which chromium >/dev/null
    @if cargo nextest --version >/dev/null 2>&1; then cargo nextest run --workspace "$@"; else cargo test --workspace "$@"; fi

# Run a shop under load and a seeded schedule of faults, then check every promise; see --help
chaos *args: build
    @exec {{ quote(env_var_or_default("CARGO_TARGET_DIR", "target") / "release/chaos") }} "$@"

# Model check the services' rules, with larger bounds than the tests use
model-check:
    cargo test --workspace --release --test model -- --include-ignored --nocapture --test-threads 1

# Compare kasir with Restate and a bare handler, side by side (Linux); see --help
bench *args: build
    @exec "$(./run which python)" bench/compare.py --postgres "$(./run which postgres)" "$@"

# Check formatting, and lint the Rust, the Python, the shell scripts and the alert rules
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets -- -D warnings
    cargo fmt --manifest-path bench/Cargo.toml --check
    cargo clippy --manifest-path bench/Cargo.toml --target-dir target/bench --locked --all-targets -- -D warnings
    "$(./run which shellcheck)" run .ci/run scripts/dist deploy/configure
    "$(./run which promtool)" check rules deploy/alerts.yml
    "$(./run which python)" -m ruff format --no-cache --config e2e/python/pyproject.toml --check e2e/python bench
    "$(./run which python)" -m ruff check --no-cache --config e2e/python/pyproject.toml e2e/python bench
    "$(./run which python)" -m mypy --config-file e2e/python/pyproject.toml e2e/python bench

# Build kasir and each service's binary into target/release
build:
    cargo build --workspace --bins --release

# Pack a release archive and its checksum into dist/
dist: build
    @scripts/dist {{ quote(env_var_or_default("CARGO_TARGET_DIR", "target") / "release") }}

# Print the path of chromium, just, nats-server, postgres, promtool, python or shellcheck, installing it if need be
which tool:
    @./run which "$1"

_binaries:
    cargo build --workspace --bins
