package config

import (
	"slices"

	"github.com/rbacgate/rbacgate/internal/problem"
	"github.com/rbacgate/rbacgate/internal/route"
)

// valueSources are the keys of rewrites, which both file formats share.
type valueSources struct{ query, header valueSource }

type valueSource struct {
	given bool
	name  string
	key   *value
}

func readSources(rewrites *value) valueSources {
	read := func(v *value) valueSource {
		key := v.mapping("name")["name"]
		return valueSource{v.given(), key.text(), key}
	}
	spec := rewrites.mapping("byQueryParameter", "byHttpHeader")
	return valueSources{read(spec["byQueryParameter"]), read(spec["byHttpHeader"])}
}

// templateResource also reports whether any attribute uses the caller's value.
func templateResource(attributes map[string]*value) (resource *route.Resource, used bool) {
	resource = resourceOf(attributes, func(field *value) route.Template {
		text := field.rawText()
		template, err := route.ParseTemplate(text)
		if err != nil {
			field.failAs(problem.Template, text, err.Error(), `use only text and {{ .Value }}`)
		}
		field.warnOfPlaceholder(template.Fill(""))
		used = used || template.HasHoles() || field.invalid
		return template
	})
	return resource, used
}

func (c *compiler) setSources(resource *route.Resource, rewrites *value, sources valueSources) {
	if resource.QueryParameter, resource.Header = sources.query.name, sources.header.name; !resource.Rewrites() && !sources.query.key.invalid && !sources.header.key.invalid {
		rewrites.fail("", "names no source of values", "set byQueryParameter.name or byHttpHeader.name")
	}
	if header := sources.header.key; resource.Header != "" {
		checkHeaderName(header, resource.Header)
		identity := c.Settings.IdentityHeaders
		if slices.Contains([]string{route.FoldName(identity.User), route.FoldName(identity.Groups)}, route.FoldName(resource.Header)) {
			header.fail(resource.Header, "is a header for the caller's identity, which callers cannot set", "use another header")
		}
	}
}
