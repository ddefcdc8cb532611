// Command teardownd serves the teardown API.
package main

import (
	"os"

	"teardown.dev/teardown/internal/daemon"
)

func main() { os.Exit(daemon.Main()) }
