package main

import (
	"context"
	"strings"

	"github.com/rbacgate/rbacgate/internal/problem"
)

const completionAbout = `
Print the script that makes Tab complete rbacgate's commands and flags. For
kubectl's own completion, link this binary as kubectl_complete-rbacgate on PATH.
bash needs the package bash-completion, and zsh needs compinit, as for kubectl.

Usage:
  rbacgate completion bash|zsh|fish|powershell

Examples, each a line for that shell's start-up file:
  source <(rbacgate completion bash)
  source <(rbacgate completion zsh)
  rbacgate completion fish | source
  rbacgate completion powershell | Out-String | Invoke-Expression`

// newCompletionCommand replaces cobra's, which answers an unknown shell with its help, and exit code 0.
func newCompletionCommand() *command {
	c := newCommand("completion SHELL", "Print the script that makes Tab complete commands and flags.", completionAbout)
	c.maxOperands, c.portable = 1, true
	c.ValidArgs = []string{"bash", "zsh", "fish", "powershell"}
	c.run = func(_ context.Context, operands []string, problems *problem.List) error {
		if err := problems.Err(); err != nil {
			return err
		}
		switch shell, stdout := strings.Join(operands, ""), c.OutOrStdout(); shell {
		case "bash":
			return c.Root().GenBashCompletionV2(stdout, true)
		case "zsh":
			return c.Root().GenZshCompletion(stdout)
		case "fish":
			return c.Root().GenFishCompletion(stdout, true)
		case "powershell":
			return c.Root().GenPowerShellCompletionWithDesc(stdout)
		default:
			problems.Add("SHELL", shell, "not a shell that it has a script for", "give one of "+strings.Join(c.ValidArgs, ", "))
			return problems.Err()
		}
	}
	return c
}
