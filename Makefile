# rustup puts cargo here, which is not on the PATH of a shell that started before the installation.
export PATH := $(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH)
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: demo policy-engine simulate package test chaos chaos-long bench fuzz lint optimised build java setup

# Scenarios run the binaries and examples, which `cargo test` alone would not all build.
test: build
	cargo test --workspace --locked --no-fail-fast -- $$(command -v "$${CHROMIUM:-chromium-headless-shell}" >/dev/null || \
		{ echo 'Skipping the console in a browser: set CHROMIUM to Chromium or Chrome' >&2; echo --skip console::the_; })
	$(TARGET)/debug/chaos run faults --may-skip --zookeeper 3.9 --session 4 --count 4 \
		--only kill-both,freeze-both,partition,server-cut-from-quorum

# With RANGER_ADMIN_URL set, it adds users, groups and a service named demo_* to that Admin.
demo:
	@tests/setup demo
	cargo build --workspace --locked --bins --examples
	@$(TARGET)/debug/demo

# The election's state machine under random faults, on simulated time. SEED is the first seed.
simulate: export HISTORIES ?= 1000000
simulate:
	@tests/setup
	cargo test --locked --package ha-election --lib --config profile.test.package.ha-election.opt-level=2 \
		random_histories -- --nocapture

# Every fault once for each session and ZooKeeper release. docs/guarantee.md describes both targets.
chaos: simulate optimised
	$(TARGET)/release/chaos run faults --subjects exec,usersync,curator --count 28 $(ARGS)
	tests/mutants/run

chaos-long: optimised
	$(TARGET)/release/chaos run faults --subjects exec,usersync,curator --minutes 60
	$(TARGET)/release/chaos run restarts --subjects exec,usersync,curator --session 20 --count 50
	$(TARGET)/release/chaos run soak --session 20 --zookeeper 3.9 --minutes 60
	$(TARGET)/release/chaos crowd

# ARGS='failover --large' picks suites and sizes. docs/benchmarks.md names the variables.
bench: optimised
	$(TARGET)/release/bench $(ARGS)

# ARGS='60 key_stores' picks the seconds and the targets.
fuzz: setup
	tests/fuzz/run $(ARGS)

optimised: setup java
	cargo build --workspace --locked --release --bins --examples

build: setup java
	cargo build --workspace --locked --bins --examples

# The Curator peers of the tests, whose jars also run ZooKeeper 3.9, and the other Java servers.
java: target/java/CuratorPeer.class target/java/s3proxy.jar target/java/kafka

target/java/CuratorPeer.class: tests/java/CuratorPeer.java target/java/lib
	javac -Xlint:all -Werror -cp 'target/java/lib/*' -d target/java $<

target/java/lib: tests/java/pom.xml
target/java/kafka: tests/kafka/pom.xml
target/java/lib target/java/kafka: | setup
	rm -rf $@ $@.part
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DoutputDirectory=$(CURDIR)/$@.part
	mv $@.part $@

# The S3 server that audit logs are copied to in the tests.
target/java/s3proxy.jar: | setup
	mvn --batch-mode --quiet --file tests/java/pom.xml dependency:copy -Dmdep.stripVersion -Dmdep.stripClassifier \
		-Dartifact=org.gaul:s3proxy:2.6.0:jar:jar-with-dependencies -DoutputDirectory=$(CURDIR)/$(@D)

# Checks with Ranger's policy engine that two real Admins give the same decisions after an override. Both
# RANGER_ADMIN_URL and RANGER_TARGET_ADMIN_URL are emptied.
policy-engine: build target/policy-engine/Decide.class
	cargo test --workspace --locked --test policysync engine -- --ignored --nocapture

target/policy-engine/Decide.class: tests/java/engine/Decide.java tests/java/engine/pom.xml
	mvn --batch-mode --quiet --file $(<D)/pom.xml dependency:copy-dependencies -DoutputDirectory=$(CURDIR)/$(@D)/lib
	javac -Xlint:all,-path -Werror -cp '$(@D)/lib/*' -d $(@D) $<

CRATE_ROOTS := $(wildcard */src/lib.rs */src/main.rs tests/src/bin/*/main.rs tests/tests/*/main.rs)

lint: java tests/web/node_modules
	@tests/setup lint
	cargo fmt --all --check
	cargo clippy --workspace --locked --all-targets -- --deny warnings
	RUSTDOCFLAGS='--deny warnings' cargo doc --workspace --locked --no-deps --lib
	cargo run --quiet --locked --package import-cycles -- $(CRATE_ROOTS)
	PATH="$$PATH:target/tools/cargo-deny/bin" cargo deny --locked check licenses bans sources
	PATH="$$PATH:target/tools/cargo-machete/bin" cargo machete
	cargo clippy --workspace --locked --no-default-features -- --deny warnings
	cargo clippy --package ha-election --locked --no-default-features -- --deny warnings
	cat tests/mutants/*.patch | patch --dry-run --force --quiet --strip=1
	checkstyle -c tests/java/checkstyle.xml tests/java/*.java tests/java/engine/*.java
	tests/web/node_modules/.bin/tsc --project tests/web
	tests/web/node_modules/.bin/eslint --config tests/web/eslint.config.mjs ha-core/src/status/console
	shellcheck conf/settings/exec/audit.sh .ci/run tests/setup tests/fuzz/run tests/fuzz/rustc tests/systemd-drill conf/compose/install-packages tests/mutants/run packaging/build packaging/install packaging/stage packaging/debian/p*

# The linter and the type checker of the console's script.
tests/web/node_modules: tests/web/package-lock.json
	@tests/setup lint
	npm ci --prefix tests/web --ignore-scripts --no-audit --no-fund
	touch $@

FORMATS ?= deb rpm tar

# With --workspace the dependencies have the features that were tested, and `bench` shares the build.
package:
	@tests/setup $(FORMATS)
	cargo build --release --locked --workspace --bin hactl --bin usersync --bin tagsync --bin policysync
	packaging/build $(TARGET)/release $(TARGET)/packages $(FORMATS)

setup:
	@tests/setup test
