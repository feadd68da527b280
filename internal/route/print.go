package route

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/rbacgate/rbacgate/authz"
)

// Print writes the table for a person to read, routes in the order they are tried.
func Print(w io.Writer, listeners []*Listener) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, listener := range listeners {
		_, _ = fmt.Fprintln(table, listener.heading())
		for _, route := range listener.Routes {
			methods := strings.Join(route.Methods, ",")
			if route.AnyMethod {
				methods = "*"
			}
			_, _ = fmt.Fprintf(table, "  %s\t%s\t%s\t%s\n", route.Path, methods, route.Access, route.detail())
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (l *Listener) heading() string {
	scheme := "https://"
	if l.Plaintext {
		scheme = "http://"
	}
	heading := "listener " + l.Name + ": " + scheme + strings.Join(l.Addresses, ", "+scheme)
	u := l.Upstream
	if u == nil {
		return heading
	}
	if u.Network == "unix" {
		heading += " -> unix://" + u.Addresses[0]
	} else {
		heading += " -> " + u.URL.String()
	}
	for _, note := range []struct {
		applies bool
		text    string
	}{{u.H2C, "h2c"}, {u.Unverified, "unverified"}, {u.CertFile != "", "client certificate"}, {u.OwnCredential, "own credential"}} {
		if note.applies {
			heading += ", " + note.text
		}
	}
	return heading
}

func (r *Route) detail() string {
	var parts []string
	switch {
	case r.Target != ToUpstream:
		parts = append(parts, "answered by the gate")
	case r.Access == Probe:
		parts = append(parts, "status only")
	case r.Access == Public:
		parts = append(parts, "open to anyone")
	}
	if r.Access == Authorized && r.Verb != "" {
		parts = append(parts, "needs permission to "+r.Verb+" "+r.permission())
	} else if r.Access == Authorized {
		parts = append(parts, "needs permission on "+r.permission())
	}
	if r.AdmitsScraper {
		parts = append(parts, "always allows the scraper's certificate")
	}
	for _, rule := range r.Rules {
		parts = append(parts, "always allows "+rule.String())
	}
	return strings.Join(parts, "; ")
}

func (r *Route) permission() string {
	if r.Resource == nil {
		if r.AuthorizeAs != "" {
			return "path " + strconv.Quote(r.AuthorizeAs)
		}
		return "the path"
	}
	text := authz.Describe(r.Resource.Attributes(AnyValue))
	if r.Resource.Verb != "" {
		text += ", with the verb " + strconv.Quote(r.Resource.Verb) + " as well as the method's"
	}
	if r.Resource.QueryParameter != "" {
		text += ", for each value of query parameter " + strconv.Quote(r.Resource.QueryParameter)
	}
	if r.Resource.Header != "" {
		text += ", for each value of header " + strconv.Quote(r.Resource.Header)
	}
	return text
}
