// Command notice says that tests were left out, if PostgreSQL is not installed.
// Its arguments are their packages.
package main

import (
	"fmt"
	"os"
	"strings"

	"teardown.dev/teardown/test/testdb"
)

func main() {
	if _, err := testdb.Binaries(); err != nil {
		fmt.Printf("\nLeft out: the tests that need PostgreSQL, in\n  %s\n%v\n", strings.Join(os.Args[1:], "\n  "), err)
	}
}
