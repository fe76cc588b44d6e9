// An HTTP gateway and, with a port as its argument, one of its backends.
// /reindex keeps the mutex that /item needs, and /stall makes the pricing backend slow.
package main

import (
	"crypto/sha256"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"time"
)

const pricing, reviews = "http://127.0.0.1:8001", "http://127.0.0.1:8002"

var index sync.Mutex

func hash(duration time.Duration) {
	block := make([]byte, 4096)
	for end := time.Now().Add(duration); time.Now().Before(end); {
		sha256.Sum256(block)
	}
}

//go:noinline
func rebuildIndex() {
	index.Lock()
	defer index.Unlock()
	hash(1200 * time.Millisecond)
}

func ask(url string) {
	if response, err := http.Get(url); err == nil {
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

func item(http.ResponseWriter, *http.Request) {
	index.Lock()
	hash(100 * time.Microsecond)
	index.Unlock()
	ask(reviews)
	ask(pricing)
}

func collectMetrics() {
	for range time.Tick(20 * time.Millisecond) {
		hash(2 * time.Millisecond)
	}
}

func janitor() {
	for range time.Tick(time.Second) {
	}
}

func backend(port string) {
	var table sync.RWMutex
	http.HandleFunc("/", func(http.ResponseWriter, *http.Request) {
		table.RLock()
		defer table.RUnlock()
		time.Sleep(2 * time.Millisecond)
	})
	http.HandleFunc("/stall", func(http.ResponseWriter, *http.Request) {
		table.Lock()
		defer table.Unlock()
		time.Sleep(1200 * time.Millisecond)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+port, nil))
}

func main() {
	if len(os.Args) > 1 {
		backend(os.Args[1])
	}
	go collectMetrics()
	go janitor()
	outbox := make(chan string)
	for mailer := 0; mailer < 100; mailer++ {
		go func() { <-outbox }()
	}
	http.HandleFunc("/item", item)
	http.HandleFunc("/reindex", func(http.ResponseWriter, *http.Request) { rebuildIndex() })
	http.HandleFunc("/stall", func(http.ResponseWriter, *http.Request) { ask(pricing + "/stall") })
	log.Fatal(http.ListenAndServe("127.0.0.1:8000", nil))
}
