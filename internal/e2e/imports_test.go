package e2e

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const module = "github.com/mayfly-ca/mayfly/"

// A library that only these packages may use.
var confined = map[string][]string{
	"database/sql":                    {"store"},
	"github.com/hashicorp/vault/api":  {"vault", "testbed"},
	"github.com/jackc/pgx/v5/pgxpool": {"store"},
	"modernc.org/sqlite":              {"store"},
	"testing":                         {},
}

// The rings are those of the table in docs/architecture.md, so that cannot go stale.
func TestImportsPointInward(t *testing.T) {
	t.Parallel()
	rings := map[string]int{}
	for _, row := range regexp.MustCompile(`(?m)^\| (\d) \| (.*?) \|`).FindAllStringSubmatch(Read(t, top, "docs/architecture.md"), -1) {
		for name := range strings.SplitSeq(row[2], ", ") {
			rings[strings.Trim(name, "`")] = Must(strconv.Atoi(row[1]))(t)
		}
	}
	short := func(path string) string { return strings.TrimPrefix(strings.TrimPrefix(path, module), "internal/") }
	list := func(system string, args ...string) string {
		cmd := Command("go", append([]string{"list"}, args...)...)
		cmd.Dir, cmd.Env = top, append(os.Environ(), "GOOS="+system)
		return strings.TrimSpace(string(Must(cmd.Output())(t)))
	}
	var packages []string
	for _, system := range []string{"linux", "darwin", "windows"} {
		found := strings.Split(list(system, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./..."), "\n")
		Equal(t, "packages in the table", len(rings), len(found))
		packages = append(packages, found...)
	}
	for _, line := range packages {
		paths := strings.Fields(line)
		name := short(paths[0])
		ring, listed := rings[name]
		Equal(t, name+" is in the table", listed, true)
		for _, path := range paths[1:] {
			if strings.HasPrefix(path, module) && rings[short(path)] > ring {
				t.Errorf("%s, of ring %d, imports %s, of ring %d", name, ring, short(path), rings[short(path)])
			}
			if users, ok := confined[path]; ok && !slices.Contains(users, name) {
				t.Errorf("%s imports %s, which is for %v alone", name, path, users)
			}
		}
	}
	Equal(t, "what ca depends on, however indirectly", regexp.MustCompile(`(?m)^(google.golang.org/grpc|database/sql|.*hashicorp.*|.*jackc.*|modernc.*)$`).FindString(list("linux", "-deps", "./ca")), "")
}
