# List the recipes
default:
    @just --list --unsorted

# Check formatting, and lint all code with warnings denied
check:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --locked -- -D warnings

typed := "tests/bench/calls.py tests/bench/memory.py tests/bench/postgres.py tests/bench/search.py tests/bench/tasks.py"

assets := "runtime/src/api/dashboard/assets"
clis := env("IOP_CLIS", "/var/tmp/iop-clis")

# Lint the scripts of the dashboard, of CI, of the newer benchmarks and of tests, and check the types of those that have them
lint-scripts:
    shellcheck .ci/* sim/mutants/run tests/compat tests/smoke-tasks tests/browser/run tests/postgres/*
    ruff check --no-cache --line-length 120 {{typed}} tests/clis/sdks/quickstarts.py
    mypy --strict --follow-imports silent --cache-dir /dev/null {{typed}}
    biome lint --error-on-warnings tests/clis/sdks/quickstart.mjs tests/browser {{assets}}
    tests/clis/install
    PATH={{clis}}/node/bin:$PATH {{clis}}/node_modules/.bin/tsc --noEmit --checkJs --allowJs --strict \
        --target esnext --module esnext {{assets}}/main.js

# Run the tests whose names hold FILTER, or all
test *FILTER:
    cargo test --workspace --locked {{FILTER}}

# Fill the queue and a run's output to their limits, which writes about 1 GiB
limits:
    cargo test --workspace --locked --test all limits:: -- --ignored

# Type at the console of the shipped scripts and configs; then do three tasks, starting with nothing up
smoke:
    tests/smoke
    tests/smoke-tasks

# Test the store, standbys and tasks on a throwaway server of Debian's PostgreSQL
postgres:
    tests/postgres/run

# Test today's edge with the first release's node, and the other way round
compat:
    tests/compat

# Check that the crate compiles for macOS (on Linux, with micromamba)
macos:
    .ci/macos

# Simulate scenarios and a batch of seeds; `--seeds N` sets its size, `--seed S` replays one
sim *ARGS:
    cargo run --quiet --locked --profile sim -p iop-sim -- {{ARGS}}

# Show that the simulation catches each planted bug
sim-mutants *NAMES:
    sim/mutants/run {{NAMES}}

# Install the pinned CLIs, and test the real ones offline against mock models (needs root)
contract *FILTER:
    tests/clis/install
    tests/clis/contract {{FILTER}}

# Drive the dashboard in Debian's Chromium, and keep screenshots in target/screenshots (needs root)
browser *PATTERN:
    tests/clis/install
    tests/browser/run {{quote(PATTERN)}}

# Measure iop beside a peer and a bare pipe, warm calls, how it grows, its search, its peak memory, tasks, the dashboard and PostgreSQL (needs root)
bench *PARTS:
    tests/bench/run {{PARTS}}
