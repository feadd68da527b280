package check

import (
	"encoding/json"
	"io"
	"strings"
)

// The shape of --output=json, which docs/configuration.md describes and programs rely on.
// Fields may be added. Anything else needs a new documentVersion.
const documentVersion = 1

type document struct {
	Version   int            `json:"version"`
	Passed    bool           `json:"passed"`
	Error     string         `json:"error,omitempty"`
	Unchecked int            `json:"unchecked"`
	Targets   []targetJSON   `json:"targets"`
	Findings  []findingJSON  `json:"findings"`
	Values    map[string]any `json:"values,omitempty"`
}

type targetJSON struct {
	URL       string     `json:"url,omitempty"`
	Component string     `json:"component,omitempty"`
	Node      string     `json:"node,omitempty"`
	Pod       string     `json:"pod,omitempty"`
	Status    status     `json:"status"`
	Steps     []stepJSON `json:"steps"`
	Fix       *fixJSON   `json:"fix,omitempty"`
}

type stepJSON struct {
	Name   string `json:"name"`
	Status status `json:"status"`
	Detail string `json:"detail"`
}

type findingJSON struct {
	ID      string   `json:"id"`
	Subject string   `json:"subject"`
	Status  status   `json:"status"`
	Detail  string   `json:"detail"`
	Fix     *fixJSON `json:"fix,omitempty"`
}

type fixJSON struct {
	Advice   string   `json:"advice"`
	Commands []string `json:"commands"`
}

// As in the text, what others said is made printable, since `jq -r` would pass it to a terminal.
func (f *failure) json() *fixJSON {
	if f == nil || f.advice == "" {
		return nil
	}
	fix := &fixJSON{printable(f.advice), []string{}}
	for _, command := range f.commands {
		fix.Commands = append(fix.Commands, printable(command))
	}
	return fix
}

func (r report) json() targetJSON {
	t := targetJSON{Component: r.target.preset, Status: statusOK, Fix: r.failure.json()}
	if r.failure != nil {
		t.Status = statusFail
	}
	if r.target.url != nil {
		t.URL = r.target.url.String()
	}
	if gate := r.target.gate; gate != nil {
		t.Node, t.Pod = gate.node, gate.String()
	}
	for s := range steps {
		verdict, detail := r.at(s)
		t.Steps = append(t.Steps, stepJSON{s.String(), verdict, printable(detail)})
	}
	return t
}

func (o outcome) writeJSON(w io.Writer) error {
	d := document{
		Version: documentVersion, Passed: len(o.problems) == 0, Error: printable(strings.Join(o.problems, ", and ")),
		Unchecked: o.unchecked, Targets: []targetJSON{}, Findings: []findingJSON{}, Values: o.values,
	}
	for _, r := range o.reports {
		d.Targets = append(d.Targets, r.json())
	}
	for _, f := range o.findings {
		d.Findings = append(d.Findings, findingJSON{f.id, f.title, f.status, printable(f.failure.cause), f.failure.json()})
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(d)
}
