package conns

type batch struct{}

func (c *Conn) Write(p []byte) (int, error) { return c.send(p) }
