package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rbacgate/rbacgate/internal/testkit"
)

type metric struct{ Type, Labels string }

// TestMetricsPage reads the source and not a scrape, which would miss every
// metric that has no series yet.
func TestMetricsPage(t *testing.T) {
	documented := map[string]metric{}
	row := regexp.MustCompile("(?m)^\\| `(rbacgate_\\w+)` \\| (\\w+) \\|([^|]*)\\|")
	for _, match := range row.FindAllStringSubmatch(readDoc(t, "metrics.md"), -1) {
		documented[match[1]] = metric{match[2], strings.Trim(strings.ReplaceAll(match[3], "`", ""), " ")}
	}

	declared := map[string]metric{}
	testkit.Check(t, filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "test" || entry.Name() != ".." && strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			findMetrics(file, declared)
		}
		return err
	}))
	if diff := cmp.Diff(declared, documented); diff != "" || len(declared) == 0 {
		t.Errorf("docs/metrics.md (+) differs from the source (-):\n%s", diff)
	}
}

// findMetrics adds each call of a client_golang constructor that names a metric of ours.
func findMetrics(file *ast.File, found map[string]metric) {
	constructor := regexp.MustCompile(`^prometheus\.New(Counter|Gauge|Histogram|Summary|Desc)`)
	variables := map[string]ast.Expr{}
	ast.Inspect(file, func(node ast.Node) bool {
		if assign, ok := node.(*ast.AssignStmt); ok {
			variables[types.ExprString(assign.Lhs[0])] = assign.Rhs[0]
		}
		call, ok := node.(*ast.CallExpr)
		if !ok || !constructor.MatchString(types.ExprString(call.Fun)) {
			return true
		}
		var name string
		var labels []string
		for _, argument := range call.Args {
			if value := variables[types.ExprString(argument)]; value != nil {
				argument = value
			}
			ast.Inspect(argument, func(node ast.Node) bool {
				if text := literal(node); name == "" && strings.HasPrefix(text, "rbacgate_") {
					name = text
				}
				labels = append(labels, labelNames(node)...)
				return true
			})
		}
		// Our collectors with a Desc of their own report gauges.
		kind := strings.Replace(constructor.FindStringSubmatch(types.ExprString(call.Fun))[1], "Desc", "Gauge", 1)
		if name != "" {
			found[name] = metric{strings.ToLower(kind), strings.Join(labels, ", ")}
		}
		return true
	})
}

func labelNames(node ast.Node) (names []string) {
	list, ok := node.(*ast.CompositeLit)
	if !ok || types.ExprString(list.Type) != "[]string" && types.ExprString(list.Type) != "prometheus.Labels" {
		return nil
	}
	for _, element := range list.Elts {
		if pair, ok := element.(*ast.KeyValueExpr); ok {
			element = pair.Key
		}
		names = append(names, literal(element))
	}
	return names
}

func literal(node ast.Node) string {
	if text, ok := node.(*ast.BasicLit); ok {
		return strings.Trim(text.Value, `"`)
	}
	return ""
}
