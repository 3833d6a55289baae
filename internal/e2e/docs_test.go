package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/server/config"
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
				_, port := Address(t)
				const stopJobs = "trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n"
				shell(t, cmd.Dir, stopJobs+strings.ReplaceAll(script, "8443", fmt.Sprint(port)),
					"MAYFLY_HOME=mayfly-dev/operator")
			})
		}
	}
}

func TestTheDocsFilesLoad(t *testing.T) {
	t.Parallel()
	// The docs hold no usable key, or someone would paste it.
	withKey := strings.NewReplacer("mfpub_…", strings.TrimSpace(home(Dir(t)).run(t, "keygen").ok(t))).Replace
	whole := withKey(blocks(t, top+"/docs/config.md", "yaml")[0])
	Must(config.Parse("config.md", []byte(whole)))(t)
	whole = regexp.MustCompile(`keys:\n  folder.*\n`).
		ReplaceAllLiteralString(whole, blocks(t, top+"/docs/config.md", "yaml")[1])
	files := map[string]string{"billing-ca.pem": Read(t, NewServerCert(t, Dir(t)).CertFile)}
	issuers := blocks(t, top+"/docs/oidc.md", "yaml")[0]
	issuers += strings.TrimPrefix(blocks(t, top+"/docs/managed-agents.md", "yaml")[2], "issuers:\n")
	for _, page := range pages(t) {
		for _, source := range blocks(t, page, "yaml") {
			// A part of mayfly.yaml takes the place of that key in the whole.
			switch key, _, _ := strings.Cut(source, ":"); key {
			case "trust_domain":
			case "cases":
				Must(policyfile.RunCases(Must(policyfile.Stored([]byte(withKey(blocks(t, page, "yaml")[0])), files))(t),
					page, []byte(source)))(t)
			case "keys", "environments", "issuers", "operators", "announce":
				rest := regexp.MustCompile(`(?m)^`+key+`:\n( .*\n)*`).ReplaceAllString(whole+issuers, "")
				Must(config.Parse(page, []byte(rest+withKey(source))))(t)
			default:
				opts := Must(config.Parse(page, []byte(whole+issuers)))(t).PolicyOptions()
				opts.ReadFile = policyfile.Sent(files)
				Must(policyfile.Parse(page, []byte(withKey(source)), opts))(t)
			}
		}
	}
}

// The loaders name their keys in calls of Fields, with a ! after those that are required.
func TestTheReferencesListEveryKeyAndMethod(t *testing.T) {
	t.Parallel()
	for name, loader := range map[string]string{"config": "server/config", "policy": "policyfile"} {
		var source strings.Builder
		for _, file := range Must(filepath.Glob(top + "/internal/" + loader + "/*.go"))(t) {
			source.WriteString(Read(t, file))
		}
		calls := regexp.MustCompile(`\.Fields\(".*`).FindAllString(source.String(), -1)
		atLeast(t, "calls of Fields in "+loader, len(calls), 6)
		for _, key := range regexp.MustCompile(`"(\w+)!?"`).FindAllStringSubmatch(strings.Join(calls, ""), -1) {
			if !regexp.MustCompile("[`{ ]" + key[1] + "[`:]").MatchString(Read(t, top, "docs", name+".md")) {
				t.Errorf("docs/%s.md does not have the key %s", name, key[1])
			}
		}
	}
	proto := Read(t, top, "proto/mayfly/v1/mayfly.proto")
	for _, method := range regexp.MustCompile(`rpc (\w+)\(`).FindAllStringSubmatch(proto, -1) {
		if !strings.Contains(Read(t, top, "docs/api.md"), "`"+method[1]+"`") {
			t.Errorf("docs/api.md does not have the method %s", method[1])
		}
	}
}

func anchors(page string) (list []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(strings.ToLower(page), -1) {
		list = append(list,
			strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(heading[1], ""), " ", "-"))
	}
	return list
}

func TestTheDocsPointAtWhatExists(t *testing.T) {
	t.Parallel()
	var tests strings.Builder
	for _, pattern := range []string{"/*/*_test.go", "/*/*/*_test.go", "/*/*/*/*_test.go"} {
		for _, file := range Must(filepath.Glob(top + pattern))(t) {
			tests.WriteString(Read(t, file))
		}
	}
	for _, page := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(Read(t, page), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			Must(os.Stat(target))(t)
			if link[2] != "" && !slices.Contains(anchors(Read(t, target)), link[2]) {
				t.Errorf("%s links to %s, which has no such heading", page, link[0])
			}
		}
		if name := filepath.Base(page); name != "README.md" {
			Contains(t, Read(t, top, "README.md"), "(docs/"+name+")")
		}
		for _, name := range regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(Read(t, page), -1) {
			if !strings.Contains(tests.String(), "func "+name[1]+"(") {
				t.Errorf("%s cites %s, which does not exist", page, name[1])
			}
		}
	}
}
