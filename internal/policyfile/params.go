package policyfile

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const maxCommand = 4096

// params reads a grant's parameters. A binding may read those before it, and an assertion all.
func (l *loader) params(v yamlfile.Value) (params []*policy.Param) {
	var asserts []yamlfile.Value
	for name, v := range v.Entries() {
		f := v.Fields("type", "bind", "pin", "assert", "hint")
		p := &policy.Param{
			Name: name.String(), Line: name.Line(), Pin: f["pin"].Bool(), Hint: f["hint"].String(),
			Type: policy.ParamType(f["type"].OneOf("type", string(policy.TypeString), string(policy.TypeInt), string(policy.TypeDouble), string(policy.TypeBool))),
		}
		if !protocol.ValidParamName(p.Name) || len(params) == policy.MaxParams {
			name.Errorf("a grant has up to %d parameters, each named with 1 to 63 letters, digits and _, and no digit first", policy.MaxParams)
			continue
		}
		if source := f["bind"].String(); source != "" {
			var gives policy.ParamType
			// Text, which is all that an anchor can be, is read as the agent's would be.
			if p.Bind, gives = l.compile(f["bind"], "", params); p.Type != "" && gives != p.Type && gives != policy.TypeString {
				f["bind"].Errorf("this gives %s, and the parameter is of type %s; change one", gives, p.Type)
			}
			p.Type = cmp.Or(p.Type, gives)
		}
		p.Type = cmp.Or(p.Type, policy.TypeString)
		params, asserts = append(params, p), append(asserts, f["assert"])
	}
	for i, p := range params {
		if asserts[i].String() == "" {
			continue
		}
		var gives policy.ParamType
		if p.Assert, gives = l.compile(asserts[i], p.Type, params); p.Assert != nil && gives != policy.TypeBool {
			asserts[i].Errorf("an assertion must be true or false, and this gives %s; write a comparison, such as value <= 100", gives)
		}
	}
	return params
}

var (
	placeholder = regexp.MustCompile(`\{\{\s*([A-Za-z_][\w.]*)\s*\}\}`)
	// Other ways to name a parameter, which would reach the shell as they stand.
	lookalike = regexp.MustCompile(`(?:\$\{?|\{+ *\.?)(?:params\.)?(\w+)`)
	// With nothing else for a shell to read, quoting a value is enough. \x00 stands for one.
	plainCommand = regexp.MustCompile(`^[\w./+-]+( [\w@%+=:,./\x00 -]*)?$`)
	inOption     = regexp.MustCompile(` -[^ =]*\x00`)
)

// template also returns the text with mark in the place of each parameter.
func template(v yamlfile.Value, params []*policy.Param, mark string) (t policy.Template, marked string) {
	text := strings.TrimSpace(v.String())
	if text == "" {
		return nil, ""
	}
	var names []string
	for _, p := range params {
		names = append(names, p.Name)
	}
	literals := placeholder.Split(text, -1)
	for i, m := range placeholder.FindAllStringSubmatch(text, -1) {
		t = append(t, literals[i], m[1])
		if !slices.Contains(names, m[1]) {
			v.Errorf("this grant has no parameter %.80q; %s", m[1], suggest.From(m[1], names))
			return nil, ""
		}
	}
	marked = strings.Join(literals, mark)
	for _, m := range lookalike.FindAllStringSubmatch(marked, -1) {
		if slices.Contains(names, m[1]) {
			v.Errorf("to use the parameter %s, write {{%[1]s}}", m[1])
			marked = mark
		}
	}
	return append(t, literals[len(literals)-1]), marked
}

func login(v yamlfile.Value, params []*policy.Param) policy.Template {
	t, marked := template(v, params, "x")
	if t != nil && !protocol.ValidLogin(marked) {
		v.Errorf("%.80q cannot be a login; use one word of up to 63 letters, digits, _ . @ and -, that does not start with -", t)
	}
	used := t.Params()
	for _, p := range params {
		if p.Bind == nil && p.Assert == nil && slices.Contains(used, p.Name) {
			v.Errorf("the agent could choose any account through %s; give that parameter bind or assert", p.Name)
		}
	}
	return t
}

func command(v yamlfile.Value, params []*policy.Param) policy.Template {
	t, marked := template(v, params, "\x00")
	switch {
	case len(marked) > maxCommand || strings.ContainsAny(t.String(), "\x00\r\n"):
		v.Errorf("a command is one line of at most %d bytes; put anything longer in a script on the host", maxCommand)
	case len(t) < 2:
	case !plainCommand.MatchString(marked):
		v.Errorf("a command with parameters is a fixed program and plain words, with no quotes or other symbols of the shell, since Mayfly quotes each value; put the rest in a script on the host")
	case inOption.MatchString(marked):
		v.Errorf("a value could spell an option here; put a space or = before it")
	default:
		for _, p := range params {
			if p.Type == policy.TypeString && p.Bind == nil && p.Assert == nil && slices.Contains(t.Params(), p.Name) {
				v.Errorf("the agent could hand the program any text through %s; give that parameter bind or assert", p.Name)
			}
		}
	}
	return t
}
