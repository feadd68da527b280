package kube

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestShallowEmptiesOnlyWhatIsTooDeep(t *testing.T) {
	t.Parallel()
	nest := func(depth int, inner string) string {
		return strings.Repeat(`{"a":`, depth) + inner + strings.Repeat("}", depth)
	}
	awkward := `"\\\"` + strings.Repeat("{[", maxDepth) + `\\"`
	for input, want := range map[string]string{
		nest(maxDepth, awkward):               nest(maxDepth, awkward),
		nest(maxDepth, `[1,"]}"]`):            nest(maxDepth, "[]"),
		nest(20000, awkward) + nest(1, `"b"`): nest(maxDepth, "{}") + nest(1, `"b"`),
	} {
		for _, reader := range []io.Reader{strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input))} {
			if got, err := io.ReadAll(&shallow{ReadCloser: io.NopCloser(reader)}); err != nil || string(got) != want {
				t.Errorf("got %.1000s (%v), want %s", got, err, want)
			}
		}
	}
}
