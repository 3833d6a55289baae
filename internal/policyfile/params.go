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

var paramTypes = []string{
	string(policy.TypeString), string(policy.TypeInt), string(policy.TypeDouble), string(policy.TypeBool),
}

// params reads a grant's parameters. A bind expression may read the earlier parameters. An assertion may read them
// all, so the assertions are compiled last.
func (l *loader) params(v yamlfile.Value) (params []*policy.Param) {
	var asserts []yamlfile.Value
	for name, v := range v.Entries() {
		f := v.Fields("type", "bind", "pin", "assert", "hint")
		p := &policy.Param{
			Name: name.String(),
			Line: name.Line(),
			Pin:  f["pin"].Bool(),
			Hint: f["hint"].String(),
			Type: policy.ParamType(f["type"].OneOf("type", paramTypes...)),
		}
		if !protocol.ValidParamName(p.Name) || len(params) == policy.MaxParams {
			name.Errorf("a grant has up to %d parameters, "+
				"each named with 1 to 63 letters, digits and _, and no digit first", policy.MaxParams)
			continue
		}
		if f["bind"].String() != "" {
			l.bind(p, f["bind"], params)
		}
		p.Type = cmp.Or(p.Type, policy.TypeString)
		params = append(params, p)
		asserts = append(asserts, f["assert"])
	}
	for i, p := range params {
		if asserts[i].String() != "" {
			l.assert(p, asserts[i], params)
		}
	}
	return params
}

// bind compiles the parameter's bind expression. A parameter with no type takes the expression's type.
func (l *loader) bind(p *policy.Param, v yamlfile.Value, earlier []*policy.Param) {
	var resultType policy.ParamType
	p.Bind, resultType = l.compile(v, "", earlier)
	// An anchor is always text, so text suits any type: it is parsed as the agent's text would be.
	if p.Type != "" && resultType != p.Type && resultType != policy.TypeString {
		v.Errorf("this gives %s, and the parameter is of type %s; change one", resultType, p.Type)
	}
	p.Type = cmp.Or(p.Type, resultType)
}

func (l *loader) assert(p *policy.Param, v yamlfile.Value, all []*policy.Param) {
	var resultType policy.ParamType
	p.Assert, resultType = l.compile(v, p.Type, all)
	if p.Assert != nil && resultType != policy.TypeBool {
		v.Errorf("an assertion must be true or false, and this gives %s; write a comparison, such as value <= 100",
			resultType)
	}
}

var (
	placeholder = regexp.MustCompile(`\{\{\s*([A-Za-z_][\w.]*)\s*\}\}`)
	// lookalike matches other ways to name a parameter, such as ${x}, which would reach the shell unchanged.
	lookalike = regexp.MustCompile(`(?:\$\{?|\{+ *\.?)(?:params\.)?(\w+)`)
	// plainCommand matches a command with no syntax of the shell, in which quoting a value is enough to make it safe.
	// Here and in inOption, \x00 stands for a parameter.
	plainCommand = regexp.MustCompile(`^[\w./+-]+( [\w@%+=:,./\x00 -]*)?$`)
	inOption     = regexp.MustCompile(` -[^ =]*\x00`)
)

// template reads a login or a command. It also returns a sample: the text with filler in the place of each parameter.
func template(v yamlfile.Value, params []*policy.Param, filler string) (t policy.Template, sample string) {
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
	sample = strings.Join(literals, filler)
	for _, m := range lookalike.FindAllStringSubmatch(sample, -1) {
		if slices.Contains(names, m[1]) {
			v.Errorf("to use the parameter %s, write {{%[1]s}}", m[1])
			sample = filler
		}
	}
	return append(t, literals[len(literals)-1]), sample
}

// unchecked reports whether the agent can choose any value for the parameter.
func unchecked(p *policy.Param) bool { return p.Bind == nil && p.Assert == nil }

func login(v yamlfile.Value, params []*policy.Param) policy.Template {
	t, sample := template(v, params, "x")
	if t != nil && !protocol.ValidLogin(sample) {
		v.Errorf("%.80q cannot be a login; "+
			"use one word of up to 63 letters, digits, _ . @ and -, that does not start with -", t)
	}
	used := t.Params()
	for _, p := range params {
		if unchecked(p) && slices.Contains(used, p.Name) {
			v.Errorf("the agent could choose any account through %s; give that parameter bind or assert", p.Name)
		}
	}
	return t
}

func command(v yamlfile.Value, params []*policy.Param) policy.Template {
	t, sample := template(v, params, "\x00")
	switch {
	case len(sample) > maxCommand || strings.ContainsAny(t.String(), "\x00\r\n"):
		v.Errorf("a command is one line of at most %d bytes; put anything longer in a script on the host", maxCommand)
	case len(t) < 2: // The command has no parameters.
	case !plainCommand.MatchString(sample):
		v.Errorf("a command with parameters is a fixed program and plain words, " +
			"with no quotes or other symbols of the shell, since Mayfly quotes each value; " +
			"put the rest in a script on the host")
	case inOption.MatchString(sample):
		v.Errorf("a value could spell an option here; put a space or = before it")
	default:
		for _, p := range params {
			if p.Type == policy.TypeString && unchecked(p) && slices.Contains(t.Params(), p.Name) {
				v.Errorf("the agent could hand the program any text through %s; "+
					"give that parameter bind or assert", p.Name)
			}
		}
	}
	return t
}
