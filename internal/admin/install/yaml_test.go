package install

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func decoded(t *testing.T, text string) (value object) {
	t.Helper()
	must(0, decode([]byte("---\n"+text), &value))(t)
	return value
}

func TestRewriteChangesOnlyWhatDiffers(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ name, before, want, after string }{
		{"a key goes in sorted order, above the next one's comment", "a: 1\n# about c\nc: 3\n", "{a: 1, b: 2, c: 3}", "a: 1\nb: 2\n# about c\nc: 3\n"},
		{"order and quotes stay", "z: 'x'\na: 0644\n", "{a: 420, z: x, zz: 1}", "z: 'x'\na: 0644\nzz: 1\n"},
		{"a first item goes above the next one's comment", "l:\n# about b\n- b\n", "l: [a, b]", "l:\n- a\n# about b\n- b\n"},
		{"items are matched by name", "l:\n- name: x # mine\n  v: 1 # one\n", "l: [{name: x, v: 2}, {name: z}]", "l:\n- name: x # mine\n  v: 2 # one\n- name: z\n"},
		{"the comment lines of a removed entry go to the end", "a:\n  # why\n  b: 1 # how\nc: 1\n", "c: 1", "c: 1\n# why\n"},
		{"only a changed flow value becomes a block", "a: {b: 1}\nc: [1]\n", "{a: {b: 2}, c: [1]}", "a:\n  b: 2\nc: [1]\n"},
		{"a block scalar stays one", "a: |\n  x\n\n  - y\nc: 1\n", `{a: "x\n\n- y\n", b: 2, c: 1}`, "a: |\n  x\n\n  - y\nb: 2\nc: 1\n"},
		{"an anchor elsewhere stays", "a: &x {v: 1}\nb: *x\n", "{a: {v: 1}, b: {v: 1}, c: 1}", "a: &x {v: 1}\nb: *x\nc: 1\n"},
		{"later documents stay", "a: 1\n---\nb: 1\n", "{a: 1, c: 1}", "a: 1\nc: 1\n---\nb: 1\n"},
		{"JSON becomes YAML", `{"a": 1}`, "{a: 1, b: 2}", "\"a\": 1\nb: 2\n"},
		{"text stays text", "a: 1\n", `{a: 1, b: ["no", "x: #y", "1"]}`, "a: 1\nb:\n- \"no\"\n- 'x: #y'\n- \"1\"\n"},
	} {
		if got, err := rewrite([]byte(tt.before), decoded(t, tt.before), decoded(t, tt.want)); err != nil || string(got) != tt.after {
			t.Errorf("%s: got %q, %v\nwant %q", tt.name, got, err, tt.after)
		}
	}
}

func TestRewriteRefusesToChangeASharedNode(t *testing.T) {
	t.Parallel()
	const before = "a: &x {v: 1}\nb: *x\n"
	for _, want := range []string{"{a: {v: 2}, b: {v: 1}}", "{a: {v: 1}, b: {v: 2}}"} {
		if got, err := rewrite([]byte(before), decoded(t, before), decoded(t, want)); !errors.Is(err, errLayout) {
			t.Errorf("%s: got %q, %v", want, got, err)
		}
	}
}

func TestRewriteReachesAnyValueAndKeepsTheComments(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		have, want := randomObject(random, 3), randomObject(random, 3)
		lines := strings.SplitAfter(string(must(encode(have))(t)), "\n")
		for range 3 {
			lines = slices.Insert(lines, random.IntN(len(lines)), strings.Repeat(" ", random.IntN(6))+"# note\n")
		}
		before := strings.Join(lines, "")
		after := string(must(rewrite([]byte(before), have, want))(t))
		if strings.Count(after, "# note") != 3 {
			t.Fatalf("from\n%s\nto %v gave\n%s", before, want, after)
		}
		wantSame(t, decoded(t, after), want)
	}
}

// randomObject gives each key one kind of value, as a Go type does.
func randomObject(random *rand.Rand, depth int) object {
	scalar := func() any { return []any{int64(1), true, "x", "- y", "--flag=1"}[random.IntN(5)] }
	list := func(item func() any) (items []any) {
		for range 1 + random.IntN(3) {
			items = append(items, item())
		}
		return items
	}
	nested := func() any { return randomObject(random, depth-1) }
	fields := object{}
	for range 1 + random.IntN(3) {
		switch key := []string{"a", "name", "words", "list", "object"}[random.IntN(min(5, 3+2*depth))]; key {
		case "words":
			fields[key] = list(scalar)
		case "list":
			fields[key] = list(nested)
		case "object":
			fields[key] = nested()
		default:
			fields[key] = scalar()
		}
	}
	return fields
}
