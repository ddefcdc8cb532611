# `make bench` runs everything. `make bench ARGS='-only services -services 200'` picks sections and sizes.

PEERS := $(CURDIR)/bin/peers

.PHONY: bench

bench: build control-plane $(PEERS)/bin/helm
	go build -o bin/bench ./test/bench
	PATH="$(PEERS)/bin:$$PATH" bin/bench -bin bin $(ARGS)

$(PEERS)/bin/helm:
	@command -v micromamba >/dev/null || { echo "The peers come from conda-forge, which needs micromamba. Or put kubectl and helm in $(PEERS)/bin."; exit 1; }
	micromamba create -qy -p $(PEERS) -c conda-forge kubernetes-client=1.34 kubernetes-helm
