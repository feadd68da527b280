package guard

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/rbacgate/rbacgate/internal/route"
)

const (
	// An upstream that cut a longer form short could make another value of one that was checked.
	maxFormBytes = 1 << 20
	// maxHeld bounds a field's name, and the rewrite parameter with its value, as they are sent.
	maxHeld = 4 << 10
	// formChunk is how much is checked at a time.
	formChunk = 8 << 10
)

var errFormTooLarge = fmt.Errorf("is larger than %d MiB", maxFormBytes>>20)

// watchForm keeps a body from giving the rewrite's query parameter a value that was
// not authorized. Most frameworks merge a form into the query, and Go's FormValue even prefers it.
func (x *Exchange) watchForm() *Refusal {
	resource, r := x.Route.Resource, x.Request
	if resource == nil || resource.QueryParameter == "" || r.ContentLength == 0 {
		return nil
	}
	switch isForm, err := bodyIsForm(r.Header); {
	case err != nil:
		return Invalid(http.StatusBadRequest, err)
	case !isForm:
	case r.ContentLength > maxFormBytes:
		return badForm(errFormTooLarge)
	default:
		r.Body = &form{ReadCloser: r.Body, name: resource.QueryParameter, authorized: x.Values, refuse: func(why error) { x.cut(badForm(why)) }}
	}
	return nil
}

func badForm(why error) *Refusal {
	status := http.StatusBadRequest
	if errors.Is(why, errFormTooLarge) {
		status = http.StatusRequestEntityTooLarge
	}
	return Invalid(status, fmt.Errorf("the form %w", why))
}

// form passes on a URL-encoded form byte for byte, as it arrives. It holds back each
// field's name, and the value too if that is the rewrite's, until it has checked them.
// At a bad field it fails, so the upstream gets none of it, and no complete body.
type form struct {
	io.ReadCloser
	name       string
	authorized []string
	refuse     func(why error)

	held    []byte
	checked bytes.Buffer
	// passing is set within the value of another parameter. digits is how many an escape there still lacks.
	passing bool
	digits  int

	size, separators int
	err              error
}

func (f *form) Read(p []byte) (int, error) {
	for f.checked.Len() == 0 && f.err == nil && len(p) > 0 {
		var n int
		n, f.err = f.ReadCloser.Read(p[:min(len(p), formChunk)])
		if why := f.scan(p[:n], errors.Is(f.err, io.EOF)); why != nil {
			f.checked.Reset()
			f.err = why
			f.refuse(why)
		}
	}
	if f.checked.Len() == 0 {
		return 0, f.err
	}
	return f.checked.Read(p)
}

func (f *form) scan(chunk []byte, last bool) error {
	if f.size += len(chunk); f.size > maxFormBytes {
		return errFormTooLarge
	}
	for _, c := range chunk {
		if err := f.take(c); err != nil {
			return err
		}
	}
	if last {
		return f.endField()
	}
	return nil
}

func (f *form) take(c byte) error {
	switch {
	case c == '&':
		if f.separators++; f.separators >= maxParameters {
			return errManyParameters
		}
		if err := f.endField(); err != nil {
			return err
		}
	case !f.passing:
		return f.hold(c)
	case c == ';', c == '#', f.digits > 0 && !route.IsHex(c):
		return errMalformed
	case c == '%':
		f.digits = 2
	default:
		f.digits = max(f.digits-1, 0)
	}
	return f.checked.WriteByte(c)
}

func (f *form) hold(c byte) error {
	endsName := c == '=' && !slices.Contains(f.held, '=')
	if f.held = append(f.held, c); len(f.held) > maxHeld {
		return fmt.Errorf("has a name, or a value of %q, that is longer than %d bytes", f.name, maxHeld)
	}
	if !endsName {
		return nil
	}
	values, err := parameterValues(string(f.held), f.name)
	if f.passing = err == nil && len(values) == 0; f.passing {
		f.release()
	}
	return err
}

func (f *form) endField() error {
	values, err := parameterValues(string(f.held), f.name)
	switch {
	case err != nil:
		return err
	case f.digits > 0:
		return errMalformed
	case len(values) > 0 && !slices.Contains(f.authorized, values[0]):
		return fmt.Errorf("gives %q a value that the query does not", f.name)
	}
	f.release()
	f.passing = false
	return nil
}

func (f *form) release() {
	f.checked.Write(f.held)
	f.held = f.held[:0]
}

// bodyIsForm fails for a form that the gate cannot read as the upstream would.
func bodyIsForm(header http.Header) (bool, error) {
	const urlEncoded = "application/x-www-form-urlencoded"
	types := inAnySpelling(header, "Content-Type")
	if len(types) > 1 {
		return false, errors.New("the body has more than one Content-Type")
	}
	// An HTTP/2 value keeps its outer white space, which is trimmed on the way to the upstream.
	declared := strings.ToLower(strings.TrimSpace(header.Get("Content-Type")))
	switch {
	case strings.Contains(declared, "urlencoded"), strings.Contains(declared, "multipart"): // anywhere, as for Node's formidable
	case strings.IndexAny(declared+";", ";,") == 0, httpguts.HeaderValuesContainsToken(header["Connection"], "Content-Type"):
		declared = urlEncoded // Rack's reading of a body with no type
	default:
		return false, nil
	}
	mediaType, parameters, err := mime.ParseMediaType(declared)
	// Of several mentions, such as charset* or one within quotes, an upstream may read another than Go does.
	mentions := strings.Count(declared, "charset")
	isUTF8 := mentions == 0 || mentions == 1 && parameters["charset"] == "utf-8"
	if err != nil || mediaType != urlEncoded || !isUTF8 || strings.Contains(declared, "multipart") ||
		len(types) > len(header["Content-Type"]) || len(inAnySpelling(header, "Content-Encoding")) > 0 {
		return false, errors.New("on this route a form must be " + urlEncoded + ", in UTF-8 and not compressed")
	}
	return true, nil
}

// inAnySpelling returns the values of every header that an upstream could take for name.
func inAnySpelling(header http.Header, name string) []string {
	var values []string
	folded := route.FoldName(name)
	for spelling, more := range header {
		if route.FoldName(spelling) == folded {
			values = append(values, more...)
		}
	}
	return values
}
