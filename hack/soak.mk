# The long runs of the simulation and the fault suite. A failure names its seed: make soak SEED=n starts there.

SEED ?= $(shell date +%s)
KILLS ?= 1000
ROUNDS ?= 3
FUZZ_TIME ?= 30s

.PHONY: soak fuzz

soak: control-plane
	go test -count 1 -timeout 1h ./test/simulation -seed $(SEED) -seeds 100000
	hack/plant-bugs
	go test -count 1 -timeout 2h -v ./test/faults -seed $(SEED) -kills $(KILLS) -rounds $(ROUNDS)

fuzz:
	@set -e; for package in $$(grep -rl '^func Fuzz' --include '*_test.go' . | xargs -n 1 dirname | sort -u); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZ_TIME) $$package; \
		done; \
	done
