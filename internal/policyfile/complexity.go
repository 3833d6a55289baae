package policyfile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/overloads"
)

// CEL's own cost limit covers only evaluation. Its type checker takes cubic time in the depth of a type, and a type
// can double with each map whose key is not a constant. So an expression is measured after parsing and before checking.
const (
	maxNesting      = 32
	maxComputedKeys = 4
	// maxValueSize bounds what macros build. CEL counts a comparison of nested lists by the outer list alone.
	maxValueSize = 100_000
	// maxCompileWork is for all of a policy's different expressions. A unit is about a microsecond.
	// The limit is a count and not a time, so every machine gives the same answer.
	maxCompileWork = 4_000_000
)

var errTooMuchWork = errors.New("the policy's expressions, up to this one, are too much work to compile; " +
	"shorten them and their patterns, or have grants share an expression that reads session.anchors")

// A complexity is the measure of one expression.
type complexity struct {
	nodes        int
	constantNest int // This is the depth of the deepest list or map of constants.
	builders     int // These are the other lists and maps, macros and type(), each of which can deepen a type.
	computedKeys int // These are the maps that have no constant key.
	patternWork  int
}

// checkComplexity refuses an expression that is past a limit, or that takes the policy past its limit.
func (c *compiler) checkComplexity(source string, parsed *ast.AST) error {
	root := ast.NavigateAST(parsed)
	var m complexity
	m.visit(root)
	nesting := m.constantNest + m.builders
	switch {
	case m.computedKeys > maxComputedKeys:
		return fmt.Errorf("this expression has more than %d maps whose keys are not constants; use lists",
			maxComputedKeys)
	case nesting > maxNesting:
		return fmt.Errorf("this expression combines or nests more than %d lists, maps and macros; simplify it",
			maxNesting)
	case valueSize(root, map[string]int{}) > maxValueSize:
		return fmt.Errorf("this expression could build more than %d values; chain fewer macros", maxValueSize)
	}
	parsing := len(source) + 5*strings.Count(source, "(")
	checking := m.nodes * (8 + (nesting*nesting<<m.computedKeys)/4)
	c.work += 30 + parsing + checking + m.patternWork
	if c.work > maxCompileWork {
		c.exhausted = true
		return errTooMuchWork
	}
	return nil
}

// visit measures e. If e is made of constants alone it returns how deep their lists and maps nest.
func (m *complexity) visit(e ast.NavigableExpr) (depth int, constant bool) {
	m.nodes++
	constant = true
	for _, child := range e.Children() {
		childDepth, childConstant := m.visit(child)
		depth = max(depth, childDepth)
		constant = constant && childConstant
	}
	switch e.Kind() { //nolint:exhaustive // No other kind makes a type deeper.
	case ast.LiteralKind:
		return 0, true
	case ast.ListKind, ast.MapKind:
		if e.Kind() == ast.MapKind && !slices.ContainsFunc(e.AsMap().Entries(), hasConstantKey) {
			m.computedKeys++
		}
		if constant {
			m.constantNest = max(m.constantNest, depth+1)
			return depth + 1, true
		}
		m.builders++
	case ast.ComprehensionKind:
		m.builders++
	case ast.CallKind:
		m.visitCall(e)
	}
	return 0, false
}

func hasConstantKey(entry ast.EntryExpr) bool {
	return entry.AsMapEntry().Key().Kind() == ast.LiteralKind
}

func (m *complexity) visitCall(e ast.NavigableExpr) {
	switch name, arguments := e.AsCall().FunctionName(), e.Children(); {
	case name == overloads.TypeConvertType:
		m.builders++
	case name == overloads.Matches && len(arguments) > 0:
		// CEL compiles a constant pattern now, also from inside a conversion such as string().
		pattern := arguments[len(arguments)-1]
		for pattern.Kind() == ast.CallKind && len(pattern.Children()) == 1 {
			pattern = pattern.Children()[0]
		}
		if pattern.Kind() == ast.LiteralKind && m.patternWork <= maxCompileWork {
			m.patternWork += patternWork(fmt.Sprintf("%s", pattern.AsLiteral().Value()))
		}
	}
}

var (
	ignoresCase = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
	// wideRange is the end of a range of characters that may be beyond ASCII.
	wideRange = regexp.MustCompile(`-(\\x\{|[^\x00-\x7f])`)
)

// patternWork estimates the work of compiling a regular expression.
func patternWork(pattern string) int {
	work := 100 * strings.Count(strings.ToLower(pattern), `\p`)
	if ignoresCase.MatchString(pattern) {
		// To ignore case, the parser visits each character of a range.
		work += 10_000 * len(wideRange.FindAllString(pattern, -1))
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return work // CEL reports the mistake.
	}
	return work + instructions(parsed)
}

// instructions estimates the size of a compiled pattern, in which each repetition is written out.
func instructions(re *syntax.Regexp) int {
	size := 1 + len(re.Rune)
	if re.Op == syntax.OpCharClass {
		size = 1 + len(re.Rune)/32
	}
	for _, sub := range re.Sub {
		size += instructions(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= max(1, re.Min, re.Max)
	}
	return size
}

// valueSize returns the size of e with each macro's variable replaced by the list that it comes from.
// It stops counting just past maxValueSize.
func valueSize(e ast.NavigableExpr, variables map[string]int) int {
	if e.Kind() == ast.IdentKind {
		return max(1, variables[e.AsIdent()])
	}
	size, children := 1, e.Children()
	if e.Kind() == ast.ComprehensionKind {
		// The first child is the list.
		size = valueSize(children[0], variables)
		children = children[1:]
		variables = maps.Clone(variables)
		variables[e.AsComprehension().IterVar()] = size
	}
	for _, child := range children {
		size = min(size+valueSize(child, variables), maxValueSize+1)
	}
	return size
}
