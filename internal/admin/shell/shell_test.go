package shell

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellReadsTheSameWords(t *testing.T) {
	words := []string{"", "a b", "it's", "''", "$HOME", "$(echo x)", "`echo x`", "a\nb", "{a,b}", "é", `\`}
	for c := byte(1); c < 128; c++ {
		words = append(words, string(c), "a"+string(c)+"b")
	}
	cmd := exec.Command("/bin/sh", "-c", `printf '%s\0' `+Join(words...))
	cmd.Dir = t.TempDir()
	output, err := cmd.Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(output) != want {
		t.Errorf("the shell read %q (%v), want %q", output, err, want)
	}
}

func TestPlainWordsAreLeftBare(t *testing.T) {
	if got, want := Join("kubectl", "--user=a:b/c", "a b"), "kubectl --user=a:b/c 'a b'"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
