// An HTTP gateway and, with a port as its argument, one of its backends.
// Users ask for /item. Each of the other routes makes that slow in one way.
package main

/*
#include <unistd.h>

// Stands for a vendor's library, which asks its licence server when the licence has expired.
__attribute__((noinline)) int check_licence(int expired) {
	return expired && usleep(1200 * 1000) != 0;
}
*/
import "C"

import (
	"container/list"
	"crypto/sha256"
	"io"
	"log"
	"math/rand"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

var pricing, reviews = "http://" + address("PRICING", 8001), "http://" + address("REVIEWS", 8002)

var (
	index    sync.Mutex
	audit    = make(chan string, 8)
	rotation = make(chan struct{})
	expired  atomic.Int32
	pageSize atomic.Int32
	cache    = list.New()
)

func hash(duration time.Duration) {
	block := make([]byte, 4096)
	for end := time.Now().Add(duration); time.Now().Before(end); {
		sha256.Sum256(block)
	}
}

func ask(url string) {
	if response, err := http.Get(url); err == nil {
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

func item(page http.ResponseWriter, request *http.Request) {
	C.check_licence(C.int(expired.Swap(0)))
	index.Lock()
	hash(100 * time.Microsecond)
	index.Unlock()
	var parts sync.WaitGroup
	for _, backend := range []string{reviews, pricing} {
		parts.Add(1)
		go func(backend string) {
			defer parts.Done()
			ask(backend)
		}(backend)
	}
	parts.Wait()
	audit <- request.RemoteAddr
	render(page, pageSize.Swap(0))
}

//go:noinline
func rebuildIndex() {
	index.Lock()
	defer index.Unlock()
	hash(1200 * time.Millisecond)
}

//go:noinline
func refreshPrices() {
	index.Lock()
	defer index.Unlock()
	ask(pricing + "/recompute")
}

//go:noinline
func recompute() { hash(1200 * time.Millisecond) }

func writeAudit() {
	for {
		select {
		case line := <-audit:
			io.WriteString(io.Discard, line)
		case <-rotation:
			compressLog()
		}
	}
}

//go:noinline
func compressLog() { hash(1500 * time.Millisecond) }

// It starts a goroutine for each picture, with no limit.
func makeThumbnails() {
	end := time.Now().Add(1500 * time.Millisecond)
	for picture := 0; picture < 40; picture++ {
		go resize(end)
	}
}

//go:noinline
func resize(end time.Time) { hash(time.Until(end)) }

// The collector follows a list one element at a time, however many workers it has.
func fillCache(entries int) {
	elements := make([]*list.Element, entries)
	for at := range elements {
		elements[at] = cache.PushBack(nil)
	}
	for _, at := range rand.Perm(entries) {
		cache.MoveToFront(elements[at])
	}
	runtime.GC()
}

// Whoever allocates much during a collection has to wait for the collector.
func render(page io.Writer, size int32) {
	for part := 0; part < 3; part++ {
		page.Write(make([]byte, 100+size)[:100])
	}
}

func collectMetrics() {
	for range time.Tick(20 * time.Millisecond) {
		hash(2 * time.Millisecond)
	}
}

// This is always slow, and nobody waits for it.
func syncRatings() {
	for range time.Tick(700 * time.Millisecond) {
		ask(reviews + "/ratings")
	}
}

func janitor() {
	for range time.Tick(time.Second) {
	}
}

func mailer(outbox chan string) { <-outbox }

func backend(port string) {
	var table sync.RWMutex
	http.HandleFunc("/", func(http.ResponseWriter, *http.Request) {
		table.RLock()
		defer table.RUnlock()
		time.Sleep(2 * time.Millisecond)
	})
	route("/recompute", recompute)
	route("/ratings", func() { time.Sleep(300 * time.Millisecond) })
	route("/stall", func() {
		table.Lock()
		defer table.Unlock()
		time.Sleep(1200 * time.Millisecond)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+port, nil))
}

func route(path string, act func()) {
	http.HandleFunc(path, func(http.ResponseWriter, *http.Request) { act() })
}

func setting(name string, usual int) int {
	if value, err := strconv.Atoi(os.Getenv(name)); err == nil {
		return value
	}
	return usual
}

func address(name string, usual int) string {
	return "127.0.0.1:" + strconv.Itoa(setting(name, usual))
}

func main() {
	if len(os.Args) > 1 {
		backend(os.Args[1])
	}
	fillCache(setting("CACHE_ENTRIES", 0))
	go writeAudit()
	go collectMetrics()
	go syncRatings()
	go janitor()
	outbox := make(chan string)
	for left := setting("MAILERS", 100); left > 0; left-- {
		go mailer(outbox)
	}
	http.HandleFunc("/item", item)
	route("/reindex", rebuildIndex)
	route("/refresh", refreshPrices)
	route("/rotate", func() { rotation <- struct{}{} })
	route("/stall", func() { ask(pricing + "/stall") })
	route("/thumbnails", makeThumbnails)
	route("/expire", func() { expired.Store(1) })
	route("/enlarge", func() { pageSize.Store(200 << 20) })
	log.Fatal(http.ListenAndServe(address("PORT", 8000), nil))
}
