// Mayfly is a certificate authority for AI agents. Run `mayfly --help`.
package main

import (
	"os"

	"github.com/mayfly-ca/mayfly/internal/cli"
)

func main() { os.Exit(cli.Main()) }
