# The dev loop as make targets; `make help` lists them. It keeps to GNU make 3.81, which macOS ships.

# `make -f PATH` runs elsewhere, so the checkout is found from this file's name. That may hold spaces.
checkout := $(shell cd "$$(dirname '$(subst ','\'',$(strip $(MAKEFILE_LIST)))')" && pwd -P)

# $(call text,VARIABLE) is that variable as one shell word, with nothing in it expanded.
text = '$(subst ','\'',$(value $(1)))'

# Only make's command line can set these: WSL, for one, exports a NAME of its own.
NAME =
API = /api/stats
ARGS =
KEEP =
# Exporting them would make make expand them.
unexport NAME API ARGS

name = $(if $(value NAME),$(call text,NAME))
# Split into words at spaces, with no other meaning to the shell.
args = $(foreach argument,$(value ARGS),'$(subst ','\'',$(argument))')
needs_name = $(if $(value NAME),,$(error `make $@` needs a name: make $@ NAME=yours))

target_dir := $(if $(CARGO_TARGET_DIR),$(CARGO_TARGET_DIR),$(checkout)/target)
cargo_build = cargo build --release --manifest-path $(call text,checkout)/Cargo.toml --target-dir $(call text,target_dir)
release = $(call text,target_dir)/release
nsbx = $(if $(value NSBX),$(call text,NSBX),$(release)/nsbx)

.PHONY: help dev bt build run test status destroy demo playground tour bench binary no-sandbox

help:
	@echo 'make dev NAME=x       A branch wt/x, a worktree and a sandbox'
	@echo 'make bt NAME=x        build, then run'
	@echo 'make build NAME=x     Compile the worktree, and restart the sandbox on the result'
	@echo 'make run NAME=x       Send it a request: API=/api/stats by default'
	@echo 'make test NAME=x      Run the rails on it (nsbx validate)'
	@echo 'make status [NAME=x]  Show one sandbox, or list them all'
	@echo 'make destroy NAME=x   Remove the sandbox and the worktree; ARGS=--delete-branch for the branch'
	@echo 'make demo [KEEP=1]    A tour against a stand-in daemon; KEEP=1 leaves it running'
	@echo 'make playground       A shell beside that stand-in, for docs/tutorial.md'
	@echo 'make bench            The benchmarks'
	@echo
	@echo 'ARGS adds options to the command. NSBX names an nsbx to use, in place of building this one.'
	@echo 'Inside a dev worktree, bt, build, run and test need no NAME:' make -f $(call text,checkout)/Makefile bt
	@echo "nsbx's own tests: cargo test --workspace"

# A later --prefix in ARGS wins.
dev: binary
	$(needs_name)
	@$(nsbx) dev $(name) --prefix wt/ $(args)
	@echo 'Then edit, and run:' make -f $(call text,checkout)/Makefile bt >&2

build: binary
	@$(nsbx) build $(name) $(args)

run: binary
	@$(nsbx) run $(name) api $(call text,API) $(args)

# One recipe, so that `make -j` keeps the order.
bt: binary
	@$(nsbx) build $(name) $(args) >&2
	@$(nsbx) run $(name) api $(call text,API)

# In this checkout, and with no name, the likely wish is to test nsbx.
test: $(if $(value NAME)$(NSBX_SANDBOX)$(subst $(checkout),,$(CURDIR)),binary,no-sandbox)
	@$(nsbx) validate $(name) $(args)

no-sandbox:
	@echo "make test NAME=x runs the rails on a sandbox. To test nsbx itself: cargo test --workspace" >&2
	@exit 2

status: binary
	@$(nsbx) $(if $(value NAME),status $(name),list) $(args)

destroy: binary
	$(needs_name)
	@$(nsbx) dev-down $(name) $(args)

demo: tour
	@$(release)/nsbx-tour $(if $(filter-out 0,$(KEEP)),--keep)

playground: tour
	@$(release)/nsbx-tour --shell

tour:
	@$(cargo_build) -p nsbx-cli -p nsbx-standin -p nsbx-tour

bench:
	$(cargo_build) -p nsbx-cli -p nsbx-tests
	$(release)/bench $(args)

binary:
	$(if $(value NSBX),@:,@$(cargo_build) --quiet -p nsbx-cli)
