// The command of scheduled.go that needs Go 1.23.
package main

import (
	"iter"
	"time"
)

func init() {
	commands["pull"] = func(count int, said facts) {
		next, stop := iter.Pull(func(yield func(int64) bool) {
			for yield(goid()) {
				spin(time.Millisecond)
			}
		})
		for i := 0; i < count; i++ {
			said["coroutine"], _ = next()
		}
		stop()
	}
}
