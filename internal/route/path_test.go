package route_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/route"
	"github.com/rbacgate/rbacgate/internal/testkit"
)

func TestCheckPath(t *testing.T) {
	for want, targets := range map[string]string{
		"": `/ /a/ /.well-known/a..b /a%20b /100%25 /%25zz /a+b,c=d:e@f /caf%C3%A9 /cafe%CC%81 /日本語 /%7Euser /a?b=../;%zz
			/grpc.health.v1.Health/Check /%F0%9F%91%A9%E2%80%8D%F0%9F%92%BB`,
		"dot segment":          `/. /.. /a/../b /a/%2e%2E/b /a%2f..%2fb`,
		"control character":    `/%00 /a%0d%0ab /%09 /%7f /%c2%85`,
		"empty segment":        `//a /a//b /a/%E2%80%8C/b`,
		"some servers split":   `/a;b /a%3Bb /a\b /a%5cb /a%3fb /a%23b /a#b /a%CD%BEb /a%EF%BC%BCb`,
		"ambiguous escape":     `/a%2Fb /%6detrics /a%2ecss /a%2Db /a%5F`,
		"encoded twice":        `/%252e /%25u002e /%EF%BC%852e /%253f%CC%87`,
		"not UTF-8":            `/%ff /%c0%ae`,
		"stands for a slash":   `/a%EF%BC%8Fb /%E2%84%80`,
		"only dots and spaces": `/... /..%20/a /%20 /%EF%BC%8E%EF%BC%8E/a /%E2%80%A5 /.%E2%80%8C./a`,
	} {
		for target := range strings.FieldsSeq(targets) {
			parsed, err := url.ParseRequestURI(target)
			testkit.Check(t, err)
			if err = route.CheckPath(parsed); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", target, err, want)
			}
		}
	}
}

func TestTemplates(t *testing.T) {
	for text, want := range map[string]string{
		"":                                 "",
		"plain":                            "plain",
		"{{.Value}}":                       "{{.Value}}!",
		"a-{{ .Value }}-{{.Value}}":        "a-{{.Value}}!-{{.Value}}!",
		"a {{- /* note */ -}} b":           "ab",
		"{{ .Value":                        "refused",
		"{{ .value }}":                     "refused",
		"{{ .Value | lower }}":             "refused",
		"{{ if .Value }}a{{ end }}":        "refused",
		`{{ define "other" }}a{{ end }}`:   "refused",
		`{{ define "value" }}web{{ end }}`: "refused", // which would otherwise fill to nothing
	} {
		got := "refused"
		if template, err := route.ParseTemplate(text); err == nil {
			got = template.Fill("{{.Value}}!") // a caller's value stays text
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
