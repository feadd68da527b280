package cli

import "github.com/rbacgate/rbacgate/internal/problem"

// Problems is problem.List.
type Problems = problem.List

// UsageError is problem.Error.
type UsageError = problem.Error
