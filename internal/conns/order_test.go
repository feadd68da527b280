package conns

import "testing"

// The flood fills the memory before any of its connections has had time to stall.
func TestLargeTokenOutlivesAFastFloodOfHellos(t *testing.T) {
	for _, hello := range []int{7 << 10, maxRecordSize} {
		inTable(t, 1024, func(t *testing.T, table *Table) {
			scraper := withSession(table, 1, Stranger)
			_ = scraper.charge(ownMemory)
			greeting, _ := connect(table, 1)
			_ = greeting.charge(maxRealHello * byteCost)
			for range 1000 {
				c, _ := connect(table, 1)
				_ = c.charge(hello * byteCost)
			}
			if isClosed(scraper) || isClosed(greeting) || len(table.all) == 1002 {
				t.Errorf("hellos of %d bytes: closed: the request %t, the real hello %t; %d open", hello, isClosed(scraper), isClosed(greeting), len(table.all))
			}
		})
	}
}
