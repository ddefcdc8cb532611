// Command refdoc writes the reference page of each teardown command into a folder.
// It is a program of its own so that teardown does not link a Markdown library.
package main

import (
	"log"
	"os"

	"github.com/spf13/cobra/doc"

	"teardown.dev/teardown/internal/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: refdoc DIR")
	}
	root := cli.Commands()
	root.DisableAutoGenTag = true
	if err := os.MkdirAll(os.Args[1], 0o755); err != nil {
		log.Fatal(err)
	}
	if err := doc.GenMarkdownTree(root, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
