// Command tool prints the path of each named program, after fetching the pinned
// version if it is not in the cache. The Makefile gets its programs this way.
package main

import (
	"fmt"
	"os"

	"github.com/rbacgate/rbacgate/test/internal/tools"
)

func main() {
	for _, name := range os.Args[1:] {
		path, err := tools.Path(name)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
