# Installing, releasing, and guarding the API.

PREFIX ?= $(HOME)/.local
# Not every shell expands the ~ in PREFIX=~/dir.
BINDIR = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))/bin
# kubectl finds a plugin, and its completion, by these names.
PLUGIN_LINKS := kubectl-teardown kubectl_complete-teardown
PLATFORMS ?= linux_amd64 linux_arm64 darwin_amd64 darwin_arm64 windows_amd64
API_BASELINE := deploy/api-baseline.binpb.gz

.PHONY: install uninstall dist breaking api-baseline api-reference

install: build
	mkdir -p "$(BINDIR)"
	install -m 755 bin/teardown bin/teardownd "$(BINDIR)"
	for link in $(PLUGIN_LINKS); do ln -sf teardown "$(BINDIR)/$$link" || exit; done

uninstall:
	cd "$(BINDIR)" && rm -f teardown teardownd $(PLUGIN_LINKS)

dist:
	rm -rf dist bin/stage
	$(MAKE) --no-print-directory VERSION=$(VERSION) $(PLATFORMS:%=stage-%)
	go run ./hack/pack bin/stage dist
	rm -rf bin/stage

# What goes into the archive of one platform, such as linux_arm64.
STAGE = bin/stage/teardown_$(VERSION)_$(@:stage-%=%)
STAGE_BUILD = GOOS=$(word 2,$(subst _, ,$(subst -, ,$@))) GOARCH=$(lastword $(subst _, ,$@)) \
	go build -trimpath -ldflags '$(LDFLAGS)'

stage-windows_%:
	$(STAGE_BUILD) -o $(STAGE)/teardown.exe ./cmd/client
	cp LICENSE $(STAGE)

stage-%:
	$(STAGE_BUILD) -o $(STAGE)/teardown ./cmd/client
	$(STAGE_BUILD) -o $(STAGE)/teardownd ./cmd/server
	for link in $(PLUGIN_LINKS); do ln -s teardown $(STAGE)/$$link || exit; done
	cp LICENSE $(STAGE)

# Fails if the API, or what is stored, has changed in a way that breaks the last release's.
breaking: bin/imports
	$(TOOLS)/buf breaking proto --against $(API_BASELINE)

# Run at each release.
api-baseline: bin/imports
	$(TOOLS)/buf build proto --exclude-source-info -o $(API_BASELINE)

api-reference:
	go run ./hack/apidoc docs/reference/api.md
