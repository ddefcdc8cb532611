# Everything here needs only Go and make, unless it says otherwise. Tools are pinned in tools/*/go.mod.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X teardown.dev/teardown/internal/version.Version=$(VERSION)
TOOLS := $(CURDIR)/bin/tools
GENERATED := gen proto docs/reference
# The programs are static. Building all else the same way compiles the libraries only once.
export CGO_ENABLED := 0

# The property-based tests draw the same cases each time. `make test PROPERTY_SEED=0` draws new ones.
PROPERTY_SEED ?= 1
# golangci-lint runs vet's checks already.
GO_TEST := RAPID_SEED=$(PROPERTY_SEED) go test -vet=off

.PHONY: build test test-unit test-race test-oldest lint generate check-generated control-plane helm

build:
	go build -ldflags '$(LDFLAGS)' -o bin/teardown ./cmd/client
	go build -ldflags '$(LDFLAGS)' -o bin/teardownd ./cmd/server

control-plane:
	@go run ./test/testcluster/cmd/controlplane build >/dev/null

helm:
	@go run ./test/testcluster/cmd/controlplane helm >/dev/null

# The packages whose tests start a control plane or a database.
CLUSTER_PACKAGES = $(shell go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... \
	| grep -E 'test/(suite|testcluster|testdb)|examples/demo' | cut -d' ' -f1)
UNIT_PACKAGES = $(filter-out $(CLUSTER_PACKAGES),$(shell go list ./...))

test-unit:
	@$(GO_TEST) -short $(UNIT_PACKAGES)

# The packages that start a control plane of their own run one at a time. Go's test cache
# cannot see the source of the programs that they build, so it is not used for them.
test: control-plane helm
	@$(GO_TEST) $(UNIT_PACKAGES)
	@$(GO_TEST) -count 1 -p 1 -timeout 30m $(CLUSTER_PACKAGES)
	@$(MAKE) --no-print-directory postgres-notice managers-notice

# The race detector needs a C compiler, and would take CI past its 45 minutes.
test-race: control-plane helm
	CGO_ENABLED=1 $(GO_TEST) -race -count 1 -p 1 -timeout 1h ./...

# The oldest Kubernetes that teardown supports, from conda-forge, on the etcd that `make test` uses.
OLDEST_VERSION := 1.30
OLDEST := $(CURDIR)/bin/kubernetes-$(OLDEST_VERSION)
# What most depends on the version: deletion, keeping and refusals. `OLDEST_TESTS=.` runs them all.
OLDEST_FILES := $(wildcard $(patsubst %,test/e2e/%*_test.go,delete keep refusal guard left))
OLDEST_TESTS ?= ^($(shell sed -n 's/^func \(Test[A-Za-z0-9]*\).*/\1/p' $(OLDEST_FILES) | paste -sd '|' -))$$

test-oldest: helm $(OLDEST)/bin/kube-apiserver
	ln -sf "$$(go run ./test/testcluster/cmd/controlplane build)/etcd" $(OLDEST)/bin/etcd
	@TEARDOWN_CONTROL_PLANE=$(OLDEST)/bin $(GO_TEST) -count 1 -timeout 20m ./test/e2e -run '$(OLDEST_TESTS)'
	TEARDOWN_CONTROL_PLANE=$(OLDEST)/bin $(GO_TEST) -count 1 ./deploy -run 'TestThe(Authentication|GitHub|GitLab)Example'

$(CURDIR)/bin/kubernetes-%/bin/kube-apiserver:
	@command -v micromamba >/dev/null || { echo "Kubernetes $* comes from conda-forge, which needs micromamba."; exit 1; }
	micromamba create -qy -p $(CURDIR)/bin/kubernetes-$* -c conda-forge kubernetes-server=$*

lint: $(TOOLS)/golangci-lint bin/imports
	go build ./...
	$(TOOLS)/golangci-lint run
	$(TOOLS)/buf lint proto

generate: bin/imports
	$(TOOLS)/buf format -w proto
	$(TOOLS)/buf generate
	go run ./hack/refdoc docs/reference
	$(MAKE) --no-print-directory api-reference

check-generated: generate
	@changes=$$(git status --porcelain $(GENERATED)) || exit; test -z "$$changes" || { echo "$$changes"; echo "generated files are out of date: run make generate"; exit 1; }

include $(wildcard hack/*.mk)

$(TOOLS)/buf: tools/buf/go.mod tools/buf/imports/main.go
	GOBIN=$(TOOLS) go -C tools/buf install tool ./imports

$(TOOLS)/golangci-lint: tools/lint/go.mod
	GOBIN=$(TOOLS) go -C tools/lint install tool

bin/imports: $(TOOLS)/buf
	rm -rf $@ && $(TOOLS)/imports $@
