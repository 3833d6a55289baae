package policy

import "strings"

// A Template is a login or a command in which parameters are to be filled in. Its pieces alternate between literal
// text and the name of a parameter, starting with text. A nil Template means that the grant sets none.
type Template []string

// String returns the template as the policy spells it, with {{name}} for a parameter.
func (t Template) String() string {
	return t.fill(func(name string) string { return "{{" + name + "}}" })
}

// Params returns the names of the parameters that the template uses.
func (t Template) Params() (names []string) {
	for i := 1; i < len(t); i += 2 {
		names = append(names, t[i])
	}
	return names
}

// fill returns the text with value(name) in the place of each parameter.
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

// Inside single quotes, fish still interprets a backslash and csh an exclamation mark, so those go outside the quotes.
var shellEscaper = strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`, `!`, `'\!'`)

// shellWord quotes text as one word for any shell that an account may have. The text must have no control character.
func shellWord(text string) string { return "'" + shellEscaper.Replace(text) + "'" }
