package testkit

import (
	"errors"
	"fmt"

	"k8s.io/apiserver/pkg/authentication/authenticator"

	"github.com/rbacgate/rbacgate/authn"
)

// Verdict puts an authenticator's three results into words.
func Verdict(response *authenticator.Response, ok bool, err error) string {
	switch {
	case ok && err == nil:
		return fmt.Sprint(response.User.GetName(), " ", response.User.GetGroups())
	case ok || response != nil:
		return "both a caller and a refusal"
	case errors.Is(err, authn.ErrRejected):
		return "rejected"
	case err != nil:
		return "unchecked"
	default:
		return "absent"
	}
}
