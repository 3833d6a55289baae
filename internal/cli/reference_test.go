package cli

import (
	"cmp"
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/internal/testbed"
)

var update = flag.Bool("update", false, "write docs/cli.md")

const preface = `# The command line

<!-- scripts/generate writes this page from the commands' own help. -->

Results go to stdout, and the rest to stderr. The exit status is 0 when done, 1 on failure, 2 on wrong usage, 3 when refused, and 4 when the
command has to wait for someone else; [API](api.md#errors) has the reasons. ` + "`--help`" + ` adds examples, and ` + "`mayfly completion SHELL`" + ` prints completions.
Every command takes:

`

func TestTheReferenceIsCurrent(t *testing.T) {
	t.Setenv("VAULT_NAMESPACE", "") // These are the defaults of two flags.
	t.Setenv("VAULT_CACERT", "")
	root := new(app).root()
	var page strings.Builder
	fmt.Fprintf(&page, "%s```text\n%s```\n\n| Where | Commands |\n|---|---|\n", preface, root.PersistentFlags().FlagUsagesWrapped(120))
	var sections strings.Builder
	for _, group := range root.Groups() {
		var links []string
		for _, cmd := range root.Commands() {
			if cmd.GroupID == group.ID {
				links = append(links, fmt.Sprintf("[`%s`](#%[1]s)", cmd.Name()))
				describe(&sections, cmd, "##")
			}
		}
		fmt.Fprintf(&page, "| %s | %s |\n", strings.TrimSuffix(group.Title, ":"), strings.Join(links, ", "))
	}
	if *update {
		testbed.Write(t, "../../docs", "cli.md", page.String()+sections.String())
	}
	testbed.Equal(t, "docs/cli.md is what scripts/generate writes", testbed.Read(t, "../../docs/cli.md") == page.String()+sections.String(), true)
}

func describe(page *strings.Builder, cmd *cobra.Command, level string) {
	fmt.Fprintf(page, "\n%s %s\n\n", level, strings.TrimPrefix(cmd.CommandPath(), "mayfly "))
	if cmd.HasSubCommands() && !cmd.HasLocalFlags() {
		fmt.Fprintf(page, "%s.\n", cmd.Short)
	} else {
		usage := fmt.Sprintf("%s\n\n%s\n\n%s", cmd.UseLine(), cmp.Or(cmd.Long, cmd.Short+"."), cmd.LocalFlags().FlagUsagesWrapped(120))
		fmt.Fprintf(page, "```text\n%s\n```\n", strings.TrimSpace(usage))
	}
	for _, sub := range cmd.Commands() {
		describe(page, sub, level+"#")
	}
}
