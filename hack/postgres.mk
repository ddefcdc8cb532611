.PHONY: postgres-notice bench-store

# Names the packages whose tests skipped for want of PostgreSQL.
postgres-notice:
	@go run ./test/testdb/cmd/notice $$(go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | grep ' .*/test/testdb' | cut -d' ' -f1)

# The capacity figures in docs/fleet.md.
bench-store:
	TEARDOWN_REQUIRE_POSTGRES=1 go test -run '^$$' -bench Capacity -benchtime 5s ./store
