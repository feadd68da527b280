package kube

// CSRsPath is the collection of CertificateSigningRequests.
const CSRsPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

// CSRCondition is Approved, Denied or Failed. The API allows these no status but True.
type CSRCondition struct {
	Type    string `json:"type"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// CSRConditions are those in a request's status.
type CSRConditions []CSRCondition

// Find returns the condition of that type, or nil.
func (conditions CSRConditions) Find(kind string) *CSRCondition {
	for _, c := range conditions {
		if c.Type == kind {
			return &c
		}
	}
	return nil
}
