//go:build !unix

package atomicfile

import (
	"io/fs"
	"os"
)

// On Windows a new file or folder takes its access from the folder that holds it.

func openUp(*os.File) error { return nil }

func (*setWriter) setAccess(*os.File, string, fs.FileMode) error { return nil }

func (*setWriter) whyReset(string) string { return "" }
