package guard

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rbacgate/rbacgate/internal/route"
)

const (
	// Each value costs a SubjectAccessReview.
	maxRewriteValues = 256
	maxRewriteLength = 512
	// PHP and Node.js ignore parameters past the thousandth.
	maxParameters = 1000
)

var (
	errMalformed      = errors.New("has a semicolon, a # or a malformed escape")
	errManyParameters = fmt.Errorf("has more than %d parameters", maxParameters)
)

// rewriteValues returns the distinct values that the caller needs permission
// for. A route without rewrites has one, which is empty.
func rewriteValues(resource *route.Resource, r *http.Request) ([]string, error) {
	if !resource.Rewrites() {
		return []string{""}, nil
	}
	var values, sources []string
	if name := resource.QueryParameter; name != "" {
		var err error
		if values, err = parameterValues(r.URL.RawQuery, name); err != nil {
			return nil, fmt.Errorf("the query %w", err)
		}
		sources = append(sources, fmt.Sprintf("query parameter %q", name))
	}
	if name := resource.Header; name != "" {
		values = append(values, r.Header.Values(name)...)
		sources = append(sources, fmt.Sprintf("header %q", name))
	}

	slices.Sort(values)
	values = slices.Compact(values)
	var problem string
	switch {
	case len(values) == 0:
		problem = "is missing"
	case len(values) > maxRewriteValues:
		problem = fmt.Sprintf("has more than %d values", maxRewriteValues)
	case slices.ContainsFunc(values, isUnclearValue):
		problem = "has a value that is empty or too long, or that an upstream could split or decode into another"
	default:
		return values, nil
	}
	return nil, errors.New(strings.Join(sources, " or ") + " " + problem)
}

func isUnclearValue(value string) bool {
	return value == "" || len(value) > maxRewriteLength || !utf8.ValidString(value) ||
		strings.ContainsAny(value, ",;|&") || route.HasEscape(value) ||
		strings.ContainsFunc(value, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
}

// parameterValues returns name's values in a query or form. It fails if another
// parser could find more, or others.
func parameterValues(encoded, name string) ([]string, error) {
	parsed, err := url.ParseQuery(encoded)
	if err != nil || strings.Contains(encoded, "#") {
		return nil, errMalformed
	}
	if strings.Count(encoded, "&") >= maxParameters {
		return nil, errManyParameters
	}
	for key := range parsed {
		if key == name {
			continue
		}
		// PHP stops at a NUL.
		if mayBeReadAs(name, key) || route.HasEscape(key) || strings.ContainsFunc(key, unicode.IsControl) {
			return nil, fmt.Errorf("has a parameter that an upstream could read as %q", name)
		}
	}
	return parsed[name], nil
}

// wellNested matches a[b][c], on which all that read brackets agree.
var wellNested = regexp.MustCompile(`^[^\[\]]+(\[[^\[\]]*\])+$`)

// mayBeReadAs reports whether an upstream could take another key for name. PHP, Rails or Express
// read name[0] and [name]x as name. Of keys with its root, only a sibling is safe: a[c] beside a[b].
func mayBeReadAs(name, key string) bool {
	alike := func(a, b string) bool { return route.FoldName(a) == route.FoldName(b) }
	isBracket := func(r rune) bool { return r == '[' || r == ']' }
	ours, theirs := strings.FieldsFunc(name, isBracket), strings.FieldsFunc(key, isBracket)
	if alike(name, key) || len(theirs) > 0 && alike(name, theirs[0]) {
		return true
	}
	depth := min(len(ours), len(theirs))
	return depth > 0 && alike(ours[0], theirs[0]) && (slices.EqualFunc(ours[:depth], theirs[:depth], alike) || !wellNested.MatchString(key))
}
