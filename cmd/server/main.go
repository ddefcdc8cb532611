// Command teardownd serves the teardown API.
package main

import (
	"os"

	"teardown.dev/teardown/internal/daemon"
)

func main() {
	if err := daemon.Command().Execute(); err != nil {
		os.Exit(1)
	}
}
