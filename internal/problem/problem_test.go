package problem_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rbacgate/rbacgate/internal/problem"
)

func TestErrorListsEveryProblemWithItsPlaceAndFix(t *testing.T) {
	var problems problem.List
	problems.Add("--name", "a\nb", "odd", "change it")
	problems.Append(problem.Problem{File: "gate.yaml", Line: 3, Key: "kind", Text: "is missing", Fix: "add it"})
	const want = `2 problems:
  --name="a\nb": odd
    fix: change it
  gate.yaml:3: kind: is missing
    fix: add it`
	if got := fmt.Sprint(problems.Err()); got != want {
		t.Errorf("got %s", got)
	}
}

func TestWarningIsNoError(t *testing.T) {
	var problems problem.List
	problems.Warn("--name", "a\nb", "odd")
	if got := fmt.Sprint(problems.Warnings(), problems.Err()); got != `[--name="a\nb": odd] <nil>` {
		t.Errorf("got %s", got)
	}
}

func TestWhatFollowsFromAnUnparsedWordIsLeftOut(t *testing.T) {
	var problems problem.List
	problems.AddAs(problem.Missing, "--before", "", "is missing", "give it")
	problems.AddAs(problem.Unparsed, "--count", "x", "not a number", "give one")
	problems.AddAs(problem.Unparsed, "--count", "y", "not a number", "give one")
	problems.Add("--count", "0", "too small", "give more")
	problems.AddAs(problem.Missing, "--after", "", "is missing", "give it")
	problems.Add("--other", "z", "odd", "change it")
	var got []string
	for _, p := range problems.Errors() {
		got = append(got, p.Key+"="+p.Value)
	}
	if want := []string{"--before=", "--count=x", "--count=y", "--other=z"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
