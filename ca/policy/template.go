package policy

import "strings"

// A Template is a login or a command in pieces: the policy's text, then the
// name of a parameter, and so on in turn. The zero Template is no text at all.
type Template []string

// String returns it as the policy spells it.
func (t Template) String() string {
	return t.fill(func(name string) string { return "{{" + name + "}}" })
}

// Params returns the parameters that it uses.
func (t Template) Params() (names []string) {
	for i := 1; i < len(t); i += 2 {
		names = append(names, t[i])
	}
	return names
}

func (t Template) fill(value func(name string) string) string {
	if len(t) == 1 {
		return t[0]
	}
	var b strings.Builder
	for i, piece := range t {
		if i%2 == 1 {
			piece = value(piece)
		}
		b.WriteString(piece)
	}
	return b.String()
}

// Inside single quotes fish still reads a backslash, and csh a bang, so those go outside too.
var unquotable = strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`, `!`, `'\!'`)

// shellWord quotes text, which has no control character, for whichever shell an account has.
func shellWord(text string) string { return "'" + unquotable.Replace(text) + "'" }
