package guard

import (
	"path/filepath"
	"strings"
)

// maxIncludeDepth is sshd's own limit on nested includes. The guard applies it to nginx's configuration too.
const maxIncludeDepth = 16

// includedFiles returns the files that the pattern of an include matches. A relative pattern starts from dir.
// As in sshd and nginx, a wildcard does not match a file whose name starts with a dot.
func includedFiles(dir, pattern string) (files []string) {
	if !filepath.IsAbs(pattern) {
		pattern = filepath.Join(dir, pattern)
	}
	found, _ := filepath.Glob(pattern) // The server has accepted the pattern.
	for _, file := range found {
		hidden := strings.HasPrefix(filepath.Base(file), ".") && !strings.HasPrefix(filepath.Base(pattern), ".")
		if !hidden {
			files = append(files, file)
		}
	}
	return files
}
