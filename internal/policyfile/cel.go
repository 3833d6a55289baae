package policyfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/ext"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
)

const (
	maxExpression = 4096
	// maxCost is in CEL's units, of about one comparison each. A long pattern
	// matched against the longest value takes a tenth of it.
	maxCost = 50_000
)

var celTypes = map[policy.ParamType]*cel.Type{
	policy.TypeString: cel.StringType,
	policy.TypeInt:    cel.IntType,
	policy.TypeDouble: cel.DoubleType,
	policy.TypeBool:   cel.BoolType,
}

// stringOrderings are CEL's <, <=, > and >= on strings.
var stringOrderings = []string{
	overloads.LessString, overloads.LessEqualsString, overloads.GreaterString, overloads.GreaterEqualsString,
}

var baseEnv = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable("session.id", cel.StringType),
		cel.Variable("session.agent", cel.StringType),
		cel.Variable("session.anchors", cel.MapType(cel.StringType, cel.StringType)),
		cel.Variable("destination", cel.StringType),
		ext.Strings(),
		cel.CrossTypeNumericComparisons(true),
		cel.ExtendedValidations(),
		cel.ParserExpressionSizeLimit(maxExpression),
	)
})

// A compiler compiles the CEL expressions of one policy. It caches its work, because large policies repeat themselves.
type compiler struct {
	envs        map[string]*cel.Env    // The key lists the declared variables.
	expressions map[[2]string]compiled // The key is that of envs, and the source.
	stored      bool                   // The policy is a stored one, so checkComplexity is skipped.
	work        int                    // It counts towards maxCompileWork.
	exhausted   bool                   // An expression has passed that limit.
}

type compiled struct {
	run        policy.Expression
	resultType policy.ParamType
	err        error
}

// compile returns the expression at v and the type of its result. The expression may read the parameters.
// Unless valueType is "", it may also read the variable value, which has that type.
func (l *loader) compile(
	v yamlfile.Value, valueType policy.ParamType, params []*policy.Param,
) (policy.Expression, policy.ParamType) {
	if l.compiler.exhausted {
		return nil, policy.TypeString // The expression that passed the limit has reported it.
	}
	result := l.compiler.expression(v.String(), valueType, params)
	if result.err != nil {
		v.Errorf("%v", result.err)
		return nil, policy.TypeString
	}
	return result.run, result.resultType
}

func (c *compiler) expression(source string, valueType policy.ParamType, params []*policy.Param) compiled {
	declared := string(valueType)
	var variables []cel.EnvOption
	if valueType != "" {
		variables = append(variables, cel.Variable("value", celTypes[valueType]))
	}
	// An expression that reads no parameter is shared by all grants, whatever their parameters are.
	if strings.Contains(source, "params") {
		for _, p := range params {
			declared += " " + p.Name + ":" + string(p.Type)
			variables = append(variables, cel.Variable("params."+p.Name, celTypes[p.Type]))
		}
	}
	if c.envs[declared] == nil {
		c.work += 100 + 10*len(variables)
		base, err := baseEnv()
		if err == nil {
			c.envs[declared], err = base.Extend(variables...)
		}
		if err != nil {
			return compiled{err: err}
		}
	}
	key := [2]string{declared, source}
	if _, known := c.expressions[key]; !known {
		c.expressions[key] = c.compile(c.envs[declared], source)
	}
	return c.expressions[key]
}

func (c *compiler) compile(env *cel.Env, source string) compiled {
	parsed, issues := env.Parse(source)
	if issues.Err() != nil {
		return compiled{err: notCEL(issues)}
	}
	if !c.stored {
		if err := c.checkComplexity(source, parsed.NativeRep()); err != nil {
			return compiled{err: err}
		}
	}
	checked, issues := env.Check(parsed)
	if issues.Err() != nil {
		return compiled{err: notCEL(issues)}
	}
	return build(env, checked)
}

func notCEL(issues *cel.Issues) error {
	first := issues.Errors()[0]
	message := strings.ReplaceAll(strings.TrimSuffix(first.Message, " (in container '')"), "\n", " ")
	return fmt.Errorf("this is not valid CEL, at character %d: %.200s; it can read value (in assert), params.NAME, "+
		"destination, session.id, session.agent and session.anchors.NAME, "+
		"which is text until int() or double() converts it",
		first.Location.Column()+1, message)
}

func ordersStrings(overload string) bool { return slices.Contains(stringOrderings, overload) }

// build makes a checked expression ready to run.
func build(env *cel.Env, ast *cel.Ast) (c compiled) {
	// As text, "49999999" is less than "5000".
	for _, reference := range ast.NativeRep().ReferenceMap() {
		if slices.ContainsFunc(reference.OverloadIDs, ordersStrings) {
			return compiled{err: errors.New("this compares text by the alphabet, in which 90 is more than 500; " +
				"give the parameter type: int, and convert the other side with int(), double() or timestamp()")}
		}
	}
	for name, t := range celTypes {
		if ast.OutputType().IsExactType(t) {
			c.resultType = name
		}
	}
	if c.resultType == "" {
		err := fmt.Errorf("this gives %s; make it give a string, an int, a double or a bool", ast.OutputType())
		return compiled{err: err}
	}
	program, err := env.Program(ast, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return compiled{err: fmt.Errorf("this expression would always fail: %w; fix it", err)}
	}
	c.run = func(f *policy.Facts) (any, error) {
		result, _, err := program.Eval(activation{f})
		if err != nil {
			return nil, err
		}
		return result.Value(), nil
	}
	return c
}

// An activation gives CEL the values of the variables.
type activation struct{ *policy.Facts }

func (a activation) Parent() cel.Activation { return nil }

func (a activation) ResolveName(name string) (any, bool) {
	switch name {
	case "value":
		return a.Value, true
	case "destination":
		return a.Destination, true
	case "session.id":
		return a.Session.ID, true
	case "session.agent":
		return a.Session.Agent, true
	case "session.anchors":
		return a.Session.Anchors, true
	default:
		v := a.Params.Get(strings.TrimPrefix(name, "params."))
		return v.Typed, v.Typed != nil
	}
}
