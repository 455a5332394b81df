# Everything that the tests and the demo need is installed here, without root.
TOOLS ?= .tools
export TESTBED_TOOLS := $(abspath $(TOOLS))
ENV := $(TESTBED_TOOLS)/env
export HELM := $(ENV)/bin/helm

# The vendored OpenSSL is configured by a Perl script. Cargo does not track this variable, so
# switching between `make` and a plain `cargo build` rebuilds nothing.
export OPENSSL_SRC_PERL := $(ENV)/bin/perl

.PHONY: build tools lint test e2e demo bench crds image
.NOTPARALLEL:

build: tools
	cargo build --locked

lint: tools
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	$(ENV)/bin/shellcheck .ci/run e2e/src/bed/isolate.sh config/render.sh config/image/build.sh
	$(HELM) lint --quiet --strict charts/workerpool-operator
	config/render.sh --check
	$(ENV)/bin/ruff format --check --no-cache e2e/python
	$(ENV)/bin/ruff check --no-cache e2e/python
	$(ENV)/bin/mypy --config-file e2e/python/pyproject.toml --cache-dir target/mypy e2e/python

test: lint
	cargo test --locked

e2e: lint
	cargo test --locked -- --include-ignored

demo: build
	cargo run --locked --quiet --bin demo -- $(if $(TRACE),--trace "$(TRACE)")

bench: tools
	cargo build --locked --release $(addprefix --bin ,workerpool-operator kubectl-workerpool bench worker webhook)
	cargo run --locked --release --quiet --bin bench -- $(if $(TRACES),--traces "$(TRACES)") \
		$(if $(KEDA),--keda "$(KEDA)") $(PARTS)

crds: tools
	UPDATE_CRDS=1 cargo test --locked --test it crds
	config/render.sh

IMAGE ?= localhost/workerpool-operator:0.1.0
image: tools
	cargo build --locked --release --bin workerpool-operator
	config/image/build.sh "$${CARGO_TARGET_DIR:-target}/release/workerpool-operator" "$(IMAGE)"

# A stamp is named after the checksum of its pins, so checkouts can share one TOOLS directory.
stamp = $(ENV)/.installed-$(firstword $(shell cat $(1) | cksum))
CONDA := $(call stamp,e2e/tools/conda.txt)
PYPI := $(call stamp,e2e/tools/conda.txt e2e/tools/pypi.txt)
KAFKA := $(call stamp,e2e/tools/kafka/pom.xml e2e/tools/kafka/jars.sha256)

# Other versions of the brokers conflict with those in $(ENV), so each has a directory of its own.
SERVERS := $(foreach server,rabbitmq-3.12.13 rabbitmq-3.13.7 rabbitmq-4.1.3 valkey-9.1.0,$(TESTBED_TOOLS)/$(server)/.installed)
MAMBA_OPTIONS := --yes --quiet --root-prefix "$(TESTBED_TOOLS)/mamba" --override-channels --channel conda-forge

tools: $(CONDA) $(PYPI) $(KAFKA) $(SERVERS)

$(CONDA):
	micromamba $(if $(wildcard $(ENV)/conda-meta),install,create) $(MAMBA_OPTIONS) --prefix "$(ENV)" \
		--file e2e/tools/conda.txt
	touch "$@"

$(TESTBED_TOOLS)/rabbitmq-%/.installed:
	micromamba create $(MAMBA_OPTIONS) --prefix "$(@D)" rabbitmq-server=$* erlang=26
	touch "$@"

$(TESTBED_TOOLS)/valkey-%/.installed:
	micromamba create $(MAMBA_OPTIONS) --prefix "$(@D)" valkey-server=$*
	touch "$@"

$(PYPI): | $(CONDA)
	"$(ENV)/bin/python" -I -m pip install --quiet --no-cache-dir --root-user-action ignore \
		--requirement e2e/tools/pypi.txt
	touch "$@"

# The pinned JDK has a trust store of its own. Where the system keeps one for Java, that is used instead.
$(KAFKA): | $(CONDA)
	rm -rf "$(ENV)/share/kafka"
	JAVA_HOME="$(ENV)/lib/jvm" mvn --batch-mode --quiet --file e2e/tools/kafka/pom.xml \
		$(addprefix -Djavax.net.ssl.trustStore=,$(wildcard /etc/ssl/certs/java/cacerts)) \
		-Dmaven.repo.local="$(TESTBED_TOOLS)/maven" -DoutputDirectory="$(ENV)/share/kafka" \
		validate dependency:copy-dependencies
	cd "$(ENV)/share/kafka" && sha256sum *.jar | LC_ALL=C sort -k2 | diff "$(CURDIR)/e2e/tools/kafka/jars.sha256" -
	touch "$@"
