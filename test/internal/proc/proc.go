// Package proc runs the child processes of the tests and the demo, and finds
// ports for them. A child never outlives its parent, however the parent ends.
// It needs Linux, as Kubernetes' servers do.
package proc

import (
	"bytes"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Timeout is how long anything is waited for. It is far beyond what an idle
// machine needs, so that a busy one does not fail tests.
const Timeout = 2 * time.Minute

// Process is a child, running or ended.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	log  lockedBuffer
}

// Start starts cmd, capturing whichever of its outputs is not set.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.log
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	// In a group of its own, it does not get the terminal's Ctrl-C before we stop it in order.
	cmd.SysProcAttr.Setpgid = true
	cmd.WaitDelay = 5 * time.Second
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the starting thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the result is in cmd.ProcessState
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Args returns its arguments, without the program's name.
func (p *Process) Args() []string { return p.cmd.Args[1:] }

// Done is closed once the process has ended and its output is complete.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// ExitCode waits for the process to end. It is -1 if a signal ended it.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill ends the process at once, and waits for that.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Logs returns the output so far.
func (p *Process) Logs() string { return p.log.String() }

// Tail returns the last lines of the output.
func (p *Process) Tail(lines int) string {
	all := strings.Split(strings.TrimSpace(p.Logs()), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// Await polls until check passes, and gives up early if the process ends.
func (p *Process) Await(check func() error) error {
	var err error
	_ = Poll(Timeout, func() error {
		exited := p.Exited() // before the check, which may want the last output
		if err = check(); exited {
			return nil
		}
		return err
	})
	switch {
	case err == nil:
		return nil
	case p.Exited():
		return fmt.Errorf("%s ended with status %d: %w\n%s", p.cmd.Path, p.ExitCode(), err, p.Tail(20))
	default:
		return fmt.Errorf("%s, after %s: %w\n%s", p.cmd.Path, Timeout, err, p.Tail(20))
	}
}

// Poll calls check until it passes or timeout is over, and returns its last result.
func Poll(timeout time.Duration, check func() error) error {
	deadline := time.Now().Add(timeout)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
