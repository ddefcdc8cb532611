# `make demo` plays all five scenarios, and `make demo SCENARIOS="3 4"` some.

.PHONY: demo

demo: build control-plane
	go build -o bin/demo ./examples/demo
	@bin/demo -bin bin $(SCENARIOS)
