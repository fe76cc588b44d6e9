// Many short goroutines take turns at a mutex, beside many that stay parked.
package main

import (
	"sync"
	"time"
)

var stock sync.Mutex

//go:noinline
func reserve() {
	stock.Lock()
	defer stock.Unlock()
	time.Sleep(2 * time.Millisecond)
}

//go:noinline
func order(done *sync.WaitGroup) {
	defer done.Done()
	reserve()
}

//go:noinline
func mailer(outbox chan string) { <-outbox }

func main() {
	outbox := make(chan string)
	for count := 0; count < 50; count++ {
		go mailer(outbox)
	}
	for round := 0; round < 40; round++ {
		var done sync.WaitGroup
		for count := 0; count < 5; count++ {
			done.Add(1)
			go order(&done)
		}
		done.Wait()
	}
}
