// Command teardown deletes Kubernetes objects as durable jobs.
package main

import (
	"os"

	"teardown.dev/teardown/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
