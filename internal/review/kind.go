package review

import "time"

// Kind is one of the two reviews.
type Kind struct {
	label, group, resource string
	// byAddress charges a review to the caller's address, and not to the
	// Question's Asker.
	byAddress bool
	// fresh and suspect are the budgets for questions with no earlier yes.
	fresh, suspect allowance
	ttl            func(Options) time.Duration
}

// Tokens is TokenReview. Its bursts and rates add up to 50, so rejected tokens
// cause at most 50 reviews in any one second.
func Tokens() Kind {
	return Kind{
		label: "token", group: "authentication.k8s.io", resource: "tokenreviews", byAddress: true,
		fresh: allowance{burst: 10, perSecond: 10}, suspect: allowance{burst: 20, perSecond: 10},
		ttl: func(o Options) time.Duration { return o.TokenTTL },
	}
}

// Access is SubjectAccessReview. Its budgets are wider, since the asker has a name.
func Access() Kind {
	return Kind{
		label: "access", group: "authorization.k8s.io", resource: "subjectaccessreviews",
		fresh: allowance{burst: 50, perSecond: 50}, suspect: allowance{burst: 200, perSecond: 100},
		ttl: func(o Options) time.Duration { return o.AllowTTL },
	}
}

func (k Kind) path() string { return "/apis/" + k.group + "/v1/" + k.resource }
