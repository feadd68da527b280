package guard

import (
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

type chunks struct {
	io.Reader
	size int
}

func (c chunks) Read(p []byte) (int, error) { return c.Reader.Read(p[:min(len(p), c.size)]) }

func newForm(body io.Reader, refused *int) *form {
	return &form{ReadCloser: io.NopCloser(body), name: "ns", authorized: []string{"a", "team-a"}, refuse: func(error) { *refused++ }}
}

// However it arrives, a form passes whole if the check of a whole query would pass it.
// Otherwise it fails, and what got through has no value that was not authorized.
func FuzzForm(f *testing.F) {
	for _, seed := range []string{
		"", "ns=a", "ns=b", "q=up&ns=team-a&x", "ns=team-ab", "n%73=%61", "n%73=b", "ns", "ns=", "ns==", "ns=a=b", "=ns=b", "x=ns=b&&", "NS=a", "ns[]=a",
		"x=1;ns=b", "x=#", "x=%", "x=%4&ns=a", "x=%%41", "x=%zz", "%zz=1", "x=%26ns=b", "ns=a&ns=b&x=1", "ns%00=b", strings.Repeat("&", 999), strings.Repeat("&", 1000),
	} {
		f.Add(seed, uint8(0), false)
		f.Add(seed, uint8(200), true)
	}
	f.Fuzz(func(t *testing.T, body string, size uint8, earlyEOF bool) {
		var source io.Reader = chunks{strings.NewReader(body), int(size) + 1}
		if earlyEOF {
			source = iotest.DataErrReader(source)
		}
		refused := 0
		checked := newForm(source, &refused)
		got, err := io.ReadAll(chunks{checked, int(size)/3 + 1})
		unauthorized := func(value string) bool { return !slices.Contains(checked.authorized, value) }

		values, whole := parameterValues(body, "ns")
		good := whole == nil && !slices.ContainsFunc(values, unauthorized)
		switch {
		case err == nil && (!good || string(got) != body || refused != 0):
			t.Fatalf("passed as %q", got)
		case err != nil && good && len(body) <= maxHeld:
			t.Fatalf("refused: %v", err)
		case err != nil && (refused != 1 || !strings.HasPrefix(body, string(got))):
			t.Fatalf("%d refusals, after %q", refused, got)
		case err != nil && len(got) == len(body) && !errors.Is(err, errMalformed):
			t.Fatalf("failed with %v, but only after its last byte", err)
		}
		if sent, _ := url.ParseQuery(string(got)); slices.ContainsFunc(sent["ns"], unauthorized) {
			t.Fatalf("the upstream got %q", got)
		}
	})
}

func TestFormIsPassedOnAsItArrives(t *testing.T) {
	arriving, caller := io.Pipe()
	checked := newForm(arriving, new(int))
	for _, step := range [][2]string{{"query=u", "query=u"}, {"p&ns=team", "p&"}, {"-a&ne", "ns=team-a&"}, {"xt=", "next="}} {
		go func() { _, _ = io.WriteString(caller, step[0]) }()
		got := make([]byte, 100)
		if n, err := checked.Read(got); err != nil || string(got[:n]) != step[1] {
			t.Fatalf("after %q: got %q and %v, want %q", step[0], got[:n], err, step[1])
		}
	}
}

func TestFormLimits(t *testing.T) {
	for body, good := range map[string]bool{
		"q=" + strings.Repeat("x", maxFormBytes-2): true, "q=" + strings.Repeat("x", maxFormBytes-1): false,
		strings.Repeat("x", maxHeld): true, strings.Repeat("x", maxHeld+1): false, "ns=" + strings.Repeat("a", maxHeld): false,
	} {
		checked := newForm(strings.NewReader(body), new(int))
		if _, err := io.Copy(io.Discard, checked); (err == nil) != good {
			t.Errorf("%.5s… of %d bytes: %v", body, len(body), err)
		}
		if held := cap(checked.held) + checked.checked.Cap(); held > 4*formChunk {
			t.Errorf("%.5s… of %d bytes took %d", body, len(body), held)
		}
	}
}
