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

Results go to stdout, and everything else goes to stderr. The exit status is 0 on success, 1 on failure, 2 on wrong
usage, 3 when the CA refuses, and 4 when the command has to wait for someone else. [API](api.md#errors) lists the
reasons, and the [glossary](glossary.md) explains Mayfly's words.

` + "`--help`" + ` adds examples to the text below, and ` + "`mayfly completion SHELL`" + ` prints shell completions.

Every command takes these flags:

`

func TestTheReferenceIsCurrent(t *testing.T) {
	t.Setenv("VAULT_NAMESPACE", "") // These are the defaults of two flags.
	t.Setenv("VAULT_CACERT", "")
	root := new(app).root()
	var page strings.Builder
	fmt.Fprintf(&page, "%s```text\n%s```\n\n", preface, root.PersistentFlags().FlagUsagesWrapped(120))
	page.WriteString("| Where | Commands |\n|---|---|\n")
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
	want := page.String() + sections.String()
	if *update {
		testbed.Write(t, "../../docs", "cli.md", want)
	}
	gotLines := strings.Split(testbed.Read(t, "../../docs/cli.md"), "\n")
	wantLines := strings.Split(want, "\n")
	for i := range min(len(gotLines), len(wantLines)) {
		if gotLines[i] != wantLines[i] {
			t.Fatalf("docs/cli.md is out of date; run scripts/generate. Line %d is\n%q\nwant\n%q",
				i+1, gotLines[i], wantLines[i])
		}
	}
	testbed.Equal(t, "the number of lines in docs/cli.md", len(gotLines), len(wantLines))
}

// describe writes the section of a command and of each subcommand, under a heading of the given level.
func describe(page *strings.Builder, cmd *cobra.Command, level string) {
	fmt.Fprintf(page, "\n%s %s\n\n", level, strings.TrimPrefix(cmd.CommandPath(), "mayfly "))
	if cmd.HasSubCommands() && !cmd.HasLocalFlags() {
		fmt.Fprintf(page, "%s.\n", cmd.Short)
	} else {
		help := cmp.Or(cmd.Long, cmd.Short+".")
		usage := fmt.Sprintf("%s\n\n%s\n\n%s", cmd.UseLine(), help, cmd.LocalFlags().FlagUsagesWrapped(120))
		fmt.Fprintf(page, "```text\n%s\n```\n", strings.TrimSpace(usage))
	}
	for _, sub := range cmd.Commands() {
		describe(page, sub, level+"#")
	}
}
