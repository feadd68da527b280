package check

import (
	"fmt"
	"io"
	"strings"
)

// console writes the text of a run, and keeps a line of progress below it.
type console struct {
	out      io.Writer
	terminal io.Writer // nil if there is none
	progress string
	err      error // the first from out
}

func (c *console) say(text string) {
	progress := c.progress
	c.show("")
	if c.err == nil {
		_, c.err = io.WriteString(c.out, text)
	}
	c.show(progress)
}

// show replaces the line of progress. Spaces erase it on any terminal.
func (c *console) show(progress string) {
	if c.terminal != nil && progress != c.progress {
		fmt.Fprint(c.terminal, "\r", strings.Repeat(" ", len(c.progress)), "\r", progress)
	}
	c.progress = progress
}
