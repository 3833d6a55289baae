package cli

import (
	"bufio"
	"fmt"
	"strings"

	"golang.org/x/term"

	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

const maxToken = 64 << 10

func (a *app) interactive() bool { return term.IsTerminal(int(a.stdin.Fd())) }

// readToken reads an enrolment token on stdin. At a terminal it asks for the token first.
func (a *app) readToken() (string, error) {
	if a.interactive() {
		return a.ask("Paste the enrolment token: "), nil
	}
	token, err := textfile.Read(a.stdin, "the token on stdin", maxToken)
	return string(token), err
}

// ask prints the question and returns the line that the user types, or "" if there is none.
func (a *app) ask(question string) string {
	fmt.Fprint(a.stderr, question)
	answer, _ := bufio.NewReader(a.stdin).ReadString('\n')
	return strings.TrimSpace(answer)
}
