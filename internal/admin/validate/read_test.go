package validate

import (
	"io"
	"strings"
	"testing"

	"github.com/rbacgate/rbacgate/internal/admin/pod"
)

// watcher calls itself when it is read, and has no content.
type watcher func()

func (w watcher) Read([]byte) (int, error) {
	w()
	return 0, io.EOF
}

// A list that was decoded whole would have given no object before its end was read.
func TestListIsDecodedAsItIsReadAndOnlyGatesAreKept(t *testing.T) {
	const count = 2000
	item := `{"kind": "Pod", "spec": {"containers": [{"name": "app", "args": ["` + strings.Repeat("x", 1000) + `"]}, {"name": "rbacgate"}]}}`
	for format, parts := range map[string][3]string{
		"YAML": {"items:\n", "- " + item + "\n", "kind: List\n"},
		"JSON": {`{"items": [`, item + ",", `null], "kind": "List"}`},
	} {
		s, beforeTheEnd := newSet(), 0
		input := io.MultiReader(strings.NewReader(parts[0]+strings.Repeat(parts[1], count)), watcher(func() { beforeTheEnd = s.objects }), strings.NewReader(parts[2]))
		if err := s.read(format, input); err != nil || len(s.workloads) != count {
			t.Fatalf("%s: got %d gates and %v", format, len(s.workloads), err)
		}
		if kept := s.workloads[0].gates; beforeTheEnd < count*3/4 || strings.Contains(string(kept), "xxx") {
			t.Errorf("%s: %d objects came before the end, and of the first it kept %s", format, beforeTheEnd, kept)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		"items:\n- kind: Pod\n  spec: {containers: [{name: rbacgate, env: [{name: A, value: $(A)}], args: [$(A)]}]}\n",
		`{"items": [{"spec": {"containers": [{"image": "rbacgate", "resources": {"limits": {"cpu": "x"}}}]}}], "kind": "PodList"} [] `,
		"---\na: &a [b]\nc: *a\n--- # c\n{a: b}", "\xff\xfe{\x00}\x00",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := newSet()
		if s.read("input", strings.NewReader(text)) != nil {
			return
		}
		for c := range s.gates() {
			if _, _, err := c.words(families()[0]); err == nil && c.owner.malformed == "" && !pod.IsGate(c.Container) {
				t.Errorf("%s is no gate", c)
			}
		}
	})
}
