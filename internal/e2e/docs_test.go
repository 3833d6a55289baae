package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/config"
	"github.com/mayfly-ca/mayfly/internal/policy"
	"github.com/mayfly-ca/mayfly/internal/rpcerror"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const top = "../.."

// blocks returns a page's code blocks of one language.
func blocks(t *testing.T, page, language string) (found []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(Read(t, page), -1) {
		found = append(found, match[1])
	}
	return found
}

func pages(t *testing.T) []string {
	t.Helper()
	return append(Must(filepath.Glob(top+"/docs/*.md"))(t), top+"/README.md")
}

// A page's sh blocks run in order, beside `mayfly dev`. Console blocks need the reader's own hosts.
func TestTheDocsCommandsRun(t *testing.T) {
	t.Parallel()
	for _, page := range pages(t) {
		if script := strings.Join(blocks(t, page, "sh"), ""); script != "" {
			t.Run(filepath.Base(page), func(t *testing.T) {
				cmd := Command("mayfly", "dev")
				cmd.Dir = Dir(t)
				awaitOutput(t, Start(t, cmd), "audit list")
				shell(t, cmd.Dir, script, "MAYFLY_HOME=mayfly-dev/operator")
			})
		}
	}
}

func TestTheDocsFilesLoad(t *testing.T) {
	t.Parallel()
	// The docs hold no usable key, or someone would paste it.
	withKey := strings.NewReplacer("mfpub_…", strings.TrimSpace(home(Dir(t)).run(t, "keygen").ok(t))).Replace
	whole := withKey(blocks(t, top+"/docs/operating.md", "yaml")[0])
	Must(config.Parse("operating.md", []byte(whole)))(t)
	whole = regexp.MustCompile(`keys:\n  folder.*\n`).ReplaceAllLiteralString(whole, blocks(t, top+"/docs/vault.md", "yaml")[0])
	files := map[string]string{"billing-ca.pem": Read(t, NewServerCert(t, Dir(t)).CertFile)}
	issuers := blocks(t, top+"/docs/oidc.md", "yaml")[0]
	for _, page := range pages(t) {
		for _, source := range blocks(t, page, "yaml") {
			// A part of mayfly.yaml takes the place of that key in the whole.
			switch key, _, _ := strings.Cut(source, ":"); key {
			case "trust_domain":
			case "cases":
				Must(policy.RunCases(Must(policy.Stored([]byte(withKey(blocks(t, page, "yaml")[0])), files))(t), page, []byte(source)))(t)
			case "keys", "environments", "issuers", "operators", "announce":
				rest := regexp.MustCompile(`(?m)^`+key+`:\n( .*\n)*`).ReplaceAllString(whole+issuers, "")
				Must(config.Parse(page, []byte(rest+withKey(source))))(t)
			default:
				Must(policy.Stored([]byte(withKey(source)), files))(t)
			}
		}
	}
}

func TestTheDocsListEveryReason(t *testing.T) {
	t.Parallel()
	page := Read(t, top, "docs/api.md")
	for _, match := range regexp.MustCompile(`Reason = ("\w+")`).FindAllStringSubmatch(Read(t, top, "ca/errors.go"), -1) {
		Equal(t, match[1]+" is listed", strings.Contains(page, "| `"+strings.Trim(match[1], `"`)+"` |"), true)
	}
	for reason, code := range rpcerror.Codes {
		Contains(t, page, fmt.Sprintf("| `%s` | %s |", reason, code))
		Equal(t, string(reason)+" is documented as a refusal", strings.Contains(page, fmt.Sprintf("| `%s` | %s | 3 |", reason, code)), reason.Refusal())
	}
}

func TestTheDocsPointAtWhatExists(t *testing.T) {
	t.Parallel()
	var tests strings.Builder
	for _, pattern := range []string{"/*/*_test.go", "/*/*/*_test.go"} {
		for _, file := range Must(filepath.Glob(top + pattern))(t) {
			tests.WriteString(Read(t, file))
		}
	}
	for _, page := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(Read(t, page), -1) {
			Must(os.Stat(filepath.Join(filepath.Dir(page), link[1])))(t)
		}
		for _, name := range regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(Read(t, page), -1) {
			Equal(t, name[1]+" exists", strings.Contains(tests.String(), "func "+name[1]+"("), true)
		}
	}
}
