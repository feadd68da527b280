package yamledit

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestRewrite(t *testing.T) {
	t.Parallel()
	tests := []struct{ name, before, want, after string }{
		{"nothing to do", "a:   1 # one\n", "{a: 1}", "a:   1 # one\n"},
		{"a key goes in sorted order, above the next one's comment", "a: 1\n\n# about c\nc: 3\n", "{a: 1, b: 2, c: 3}", "a: 1\nb: 2\n\n# about c\nc: 3\n"},
		{"a first key takes over the dash", "l:\n- b: 2\n  name: x\n", "l: [{a: 1, b: 2, name: x}]", "l:\n- a: 1\n  b: 2\n  name: x\n"},
		{"a first key hands the dash on", "l:\n- a:\n  - 1\n  name: x\n", "l: [{name: x}]", "l:\n- name: x\n"},
		{"an item keeps the list's indentation", "l:\n    -   name: x\nz: 1\n", "{l: [{name: x}, {name: w, v: [1]}], z: 1}", "l:\n    -   name: x\n    - name: w\n      v:\n      - 1\nz: 1\n"},
		{"a first item goes above the next one's comment", "l:\n# about b\n- b\n", "l: [a, b]", "l:\n- a\n# about b\n- b\n"},
		{"a dash on its own line", "l:\n-\n  name: x\n-\n  name: z\n", "l: [{name: z}]", "l:\n-\n  name: z\n"},
		{"items are matched by name", "l:\n- name: x # mine\n  v: 1\n", "l: [{name: x, v: 2}, {name: z}]", "l:\n- name: x # mine\n  v: 2\n- name: z\n"},
		{"comments in a removed entry stay", "a:\n  # why\n  b: 1\nc: 1\n", "c: 1", "  # why\nc: 1\n"},
		{"a flow value is replaced whole", "a: {b: 1}\nc: [1]\n", "{a: {b: 2}, c: [1]}", "a:\n  b: 2\nc: [1]\n"},
		{"a block scalar is one entry", "a: |\n  x\n\n  - y\nc: 1\n", `{a: "x\n\n- y\n", b: 2, c: 1}`, "a: |\n  x\n\n  - y\nb: 2\nc: 1\n"},
		{"a changed alias becomes its own value", "a: &x {v: 1}\nb: *x\n", "{a: {v: 1}, b: {v: 2}}", "a: &x {v: 1}\nb:\n  v: 2\n"},
		{"CRLF and a byte order mark", "\ufeffa: 1\r\nc: 3\r\n", "{a: 2, b: [1], c: 3}", "\ufeffa: 2\r\nb:\r\n- 1\r\nc: 3\r\n"},
		{"no final newline", "a: 1", "{a: 1, b: 2}", "a: 1\nb: 2"},
		{"later documents are left alone", "---\na: 1\n---\nb: 1\n", "{a: 1, c: 1}", "---\na: 1\nc: 1\n---\nb: 1\n"},
		{"JSON becomes YAML", `{"a": 1}`, "{a: 1, b: 2}", "a: 1\nb: 2\n"},
		{"text stays text", "a: 1\n", `{a: 1, b: ["no", "x: #y", "1"]}`, "a: 1\nb:\n- \"no\"\n- 'x: #y'\n- \"1\"\n"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			got, err := Rewrite([]byte(tt.before), decode(t, tt.want))
			if err != nil || string(got) != tt.after {
				t.Errorf("got %q, %v\nwant %q", got, err, tt.after)
			}
		})
	}
}

func TestRewriteRefuses(t *testing.T) {
	t.Parallel()
	for before, cause := range map[string]string{
		"":                            "no YAML object",
		"# nothing\n":                 "no YAML object",
		"- 1\n":                       "no YAML object",
		"a: [\n":                      "line",
		"a: 1\na: 2\n":                "already defined",
		"\xff\xfea\x00:\x00":          "not UTF-8",
		"a: &x {v: 1}\nb: *x\n":       "without anchors",
		"c: \"\u2028\u2028\"\na: 1":   "cannot be edited",
		"a: \"x\n# y\nz\"\nb: {v: 1}": "cannot be edited",
	} {
		if got, err := Rewrite([]byte(before), decode(t, "{a: 2, b: {v: 1}}")); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %q, %v; want an error with %q", before, got, err, cause)
		}
	}
}

// Any block document can be turned into any other, and keeps its comment lines.
func TestRewriteReachesAnyValue(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		plain, err := Marshal(randomObject(random, 3))
		if err != nil {
			t.Fatal(err)
		}
		lines := strings.SplitAfter(string(plain), "\n")
		for range 3 {
			lines = slices.Insert(lines, random.IntN(len(lines)), strings.Repeat(" ", random.IntN(6))+"# note\n")
		}
		before, want := strings.Join(lines, ""), randomObject(random, 3)
		after, err := Rewrite([]byte(before), want)
		if err != nil || !reflect.DeepEqual(decode(t, string(after)), want) || strings.Count(string(after), "# note") != 3 {
			t.Fatalf("from\n%s\nto %v gave\n%s\n%v", before, want, after, err)
		}
	}
}

func FuzzRewrite(f *testing.F) {
	f.Add("a:\n- name: x\n  b: [1]\n# c\nd: |\n  e\n", "a: [{name: z}, {name: x}]")
	f.Add("a: &x\n  b: 1\nc:\n  <<: *x\n", "c: {b: 2}")
	f.Fuzz(func(t *testing.T, before, wanted string) {
		want, err := Decode([]byte(wanted))
		if err != nil {
			return
		}
		if after, err := Rewrite([]byte(before), want); err == nil && !reflect.DeepEqual(decode(t, string(after)), want) {
			t.Errorf("got %q", after)
		}
	})
}

func randomObject(random *rand.Rand, depth int) map[string]any {
	object := map[string]any{}
	for range 1 + random.IntN(3) {
		object[[]string{"a", "b", "name", "z"}[random.IntN(4)]] = randomValue(random, depth)
	}
	return object
}

func randomValue(random *rand.Rand, depth int) any {
	switch kind := random.IntN(3); {
	case depth == 0 || kind == 0:
		return []any{1, true, "x", "- y", "--flag=1", nil}[random.IntN(6)]
	case kind == 1:
		return randomObject(random, depth-1)
	}
	list := []any{}
	for range random.IntN(4) {
		list = append(list, randomValue(random, depth-1))
	}
	return list
}

func decode(t *testing.T, text string) map[string]any {
	t.Helper()
	value, err := Decode([]byte(text))
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}
