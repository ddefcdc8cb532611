# The tests against the real Flux, Argo CD and Helm operator. `make test-managers RUN=Argo` picks some.

ARGOCD := $(CURDIR)/bin/argocd

.PHONY: controllers test-managers managers-notice

controllers: $(ARGOCD)/bin/argocd
	@go run ./test/testcluster/cmd/controlplane controllers

test-managers: control-plane controllers
	$(GO_TEST) -c -o bin/e2e.test ./test/e2e
	cd test/e2e && TEARDOWN_ARGOCD=$(ARGOCD)/bin ../../hack/isolated ../../bin/e2e.test -test.timeout 20m -test.run '^TestReal.*$(RUN)'

$(ARGOCD)/bin/argocd:
	@command -v micromamba >/dev/null || { echo "Argo CD and redis come from conda-forge, which needs micromamba."; exit 1; }
	micromamba create -qy -p $(ARGOCD) -c conda-forge argocd-cli=3.4.3 redis-server=8.8

managers-notice:
	@echo "Left out: the tests against the real Flux, Argo CD and Helm operator. make test-managers runs them."
