package cluster

import (
	"bytes"
	"encoding/json"
	"os"
)

// A request is logged before it is handled, so whoever has its reply finds it in the log.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
- {level: None, userGroups: ["system:masters"]}
- {level: None, users: ["system:kube-scheduler"]}
- {level: Metadata}
`

// Requests counts the requests that user has sent to the API server, by verb
// and resource: "create tokenreviews", "create subjectaccessreviews",
// "watch nodes". Administrators' and the scheduler's are not counted.
func (c *Cluster) Requests(user string) (map[string]int, error) {
	log, err := os.ReadFile(c.file("audit.log"))
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for line := range bytes.Lines(log) {
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // still being written
		}
		var event struct {
			Verb      string
			User      struct{ Username string }
			ObjectRef struct{ Resource string }
		}
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, err
		}
		if event.User.Username == user {
			counts[event.Verb+" "+event.ObjectRef.Resource]++
		}
	}
	return counts, nil
}
